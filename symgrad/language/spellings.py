"""How a model spells what NumPy, SciPy, PyTorch and SymPy call by other names. Refusals quote it."""

#: Each recipe, with the names that people reach for. x and y are values, and A is a square matrix.
RECIPES = {
    "sg.sum(x)": "sum",
    "sg.mean(x)": "mean average",
    "sg.max(x)": "max amax",
    "-sg.max(-x)": "min amin",
    "sg.mean((x - sg.mean(x))**2)": "var",
    "sg.sqrt(sg.mean((x - sg.mean(x))**2))": "std",
    "sg.sqrt(sg.sum(x**2))": "norm",
    "sg.tril(sg.ones(*x.shape, *x.shape)) @ x": "cumsum",
    "sg.logsumexp(x)": "logsumexp",
    "sg.softmax(x)": "softmax",
    "sg.log_softmax(x)": "log_softmax",
    "x @ y": "dot matmul inner vdot",
    "sg.concat(x, y)": "concatenate cat hstack append",
    "[x, y]": "stack vstack array",
    "sg.zeros(*x.shape)": "zeros_like",
    "sg.ones(*x.shape)": "ones_like",
    "A.T": "transpose t",
    "sg.sum(sg.diag(A))": "trace",
    "sg.tril(A.T).T": "triu",
    "sg.solve(A, sg.eye(A.shape[0]))": "inv inverse",
    "sg.logdet(A)": "det slogdet",
    "sg.outer(x, y)": "outer",
    "sg.diag(A)": "diag diagonal",
    "sg.solve(A, x)": "solve",
    "sg.cholesky(A)": "cholesky",
    "sg.where(x > y, x, y)": "where",
    "sg.Abs(x)": "abs absolute",
    "sg.Max(x, y)": "maximum",
    "sg.Min(x, y)": "minimum",
    "sg.Min(sg.Max(x, -1), 1)": "clip clamp",
    "x**2": "square pow power",
    "sg.log(1 + x)": "log1p",
    "sg.exp(x) - 1": "expm1",
    "y + sg.softplus(x - y)": "logaddexp",
    "sg.sigmoid(x)": "expit logistic",
    "sg.log(sg.sigmoid(x))": "log_expit log_sigmoid logsigmoid",
    "sg.log(x / (1 - x))": "logit",
    "sg.erfc(-x / sg.sqrt(2)) / 2": "ndtr",
    "x * sg.erfc(-x / sg.sqrt(2)) / 2": "gelu",
    "x * sg.sigmoid(x)": "silu swish",
    "sg.Max(x, x / 100)": "leaky_relu",
    "sg.loggamma(x)": "gammaln lgamma gamma",
    "sg.loggamma(x + 1)": "factorial",
    "sg.loggamma(x) + sg.loggamma(y) - sg.loggamma(x + y)": "betaln beta",
    "sg.loggamma(x + 1) - sg.loggamma(y + 1) - sg.loggamma(x - y + 1)": "binomial binom",
    "1 / sg.cos(x)": "sec",
    "1 / sg.sin(x)": "csc",
    "1 / sg.tan(x)": "cot",
    "1 / sg.cosh(x)": "sech",
    "1 / sg.tanh(x)": "coth",
    "sg.log(x + sg.sqrt(x**2 + 1))": "asinh arcsinh",
    "sg.log(x + sg.sqrt(x**2 - 1))": "acosh arccosh",
    "(sg.log(1 + x) - sg.log(1 - x)) / 2": "atanh arctanh",
    "sg.stop_gradient(x)": "detach",
    "sympy.pi": "pi",
}
#: For these the recipe gives the logarithm, as the value itself soon overflows.
LOGARITHMS = ("det", "gamma", "factorial", "beta", "binomial", "binom")

LISTED = "write it with the operations that docs/language.md lists"
LAG = "keep an earlier value in a state: after `before.next = y`, `before` lags `y` and `before.final` is its last"
FIXES = {
    **{
        name: f"write `{recipe}`" + " for its logarithm" * (name in LOGARITHMS)
        for recipe, names in RECIPES.items()
        for name in names.split()
    },
    **dict.fromkeys(("lag", "shift", "prev", "previous"), LAG),
    "last": f"read a state's `.final`, or {LAG}",
    **dict.fromkeys(("reshape", "flatten", "ravel", "view"), "use `x[:, None]`, slices, `sg.split` or `sg.concat`"),
    **dict.fromkeys(("dW", "brownian"), "declare `dW = sg.wiener()`"),
}
