"""The checker, the library of identities, and the check of derived equations.

checker.py    claims, and what proves or refutes them, by the normal form of algebra/
library/      the claims of the theory
rules/        a claim for each rule that the compiler applies
catalogue.py  both of those, by topic and by name
command.py    `symgrad prove`, printed by report.py and typeset.py
identity/     `sg.prove`
derivation/   `sg.derive`
verify/       the test that a model passes before its module is written, by the interpreter of numerical/
"""
