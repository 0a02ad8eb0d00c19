"""The checker, the library of identities, and the check of derived equations.

The checker      checker, normal, rewriting, generic, indices
Its claims       library/, and for the compiler's rules: rules, adjoints, forms, laws, estimators, schemes,
                 examples, exact
`symgrad prove`  command, report, typeset
`sg.prove`       identity, decision, domains
`sg.derive`      derivation, grounds, lines, formulas, notation
A model's test   verify, differences, miniatures, branches, sampling, dimensions, evaluate, precise, and
                 reference for `symgrad check`
"""
