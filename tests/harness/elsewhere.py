"""Calls functions in another Python, which stays between calls, and the uses of symgrad that are compared there."""

import pickle
import platform
import subprocess
import sys
import traceback

import numpy as np
from modules import ROOT, imported, usual_environment

import symgrad as sg


class Elsewhere:
    """Calling it calls a top-level function there. A process that dies is replaced."""

    def __init__(self, python):
        self.python, self.process = python, None

    def __call__(self, function, *arguments):
        if not self.process:
            command = [self.python, "-c", "from harness.elsewhere import serve; serve()"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(command, cwd=ROOT / "tests", env=usual_environment(), **pipes)
        self.process.stdin.write(pickle.dumps((function, arguments)))
        self.process.stdin.flush()
        try:
            failure, result = pickle.load(self.process.stdout)
        except EOFError:
            failure = f"the process ended with status {self.close()}"
        assert not failure, failure
        return result

    def close(self):
        process, self.process = self.process, None
        if process:
            with process:
                process.terminate()
            return process.returncode


def serve():
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek():
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = "", function(*arguments)
        except Exception:
            answer = traceback.format_exc(), None
        pickle.dump(answer, answers)
        answers.flush()


def machine():
    return platform.machine()


def gradient(path, params, inputs):
    result = imported(path).gradient(params, **inputs)
    return {"loss": result.loss, **result.grad}


def training(path):
    """With enough parameters for the compiled optimiser."""
    module, rng = imported(path), np.random.default_rng(0)
    data = {"x": rng.standard_normal((8, 5, 16)), "label": rng.integers(4, size=(8, 5))}
    start = module.init(D=16, H=96, K=4, seed=0)
    return {"losses": sg.fit(module, start, **data, method="adamw", epochs=3, seed=0, progress=False).losses}


def from_equations_to_estimates():
    """The whole pipeline: derivation, verification, proofs, kernels, and a call with no Python."""

    class Smoothing(sg.Model):
        gain, y, level = sg.param(init=0.5, lower=0, upper=1), sg.series(), sg.state()
        level.next = level + gain * (y - level)
        loss = (y - level) ** 2

    module, noise = sg.compile(Smoothing), np.random.default_rng(0).standard_normal((2, 200))
    found = sg.estimate(module, module.init(), y=(y := noise[0].cumsum() + noise[1]))
    f, slope = module.objective(module.init(), y=y), np.zeros(1)
    return {"gain": found.params["gain"], "error": found.stderr["gain"], "loss": f.kernel(f.x0, slope), "slope": slope}


def density():
    class Drifting(sg.Model):
        x, dW = sg.state(), sg.wiener()
        x.d = sg.sin(x) * sg.dt + dW

    x = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    return {"p": sg.density(Drifting, {}, grid={"x": x}, initial=np.ones(40), duration=1, walls={"x": "periodic"})}
