"""`sg.fokker_planck` against equations and solutions that are written out by hand."""

import pytest
import sympy as sp

import symgrad as sg
from symgrad.densities import equation
from symgrad.proofs.verify import VerificationError

x, y, t, k, s, theta, phi = sp.symbols("x y t k s theta phi", real=True)
p = sp.Function("p")


class Sphere(sg.Model):
    theta, phi, dW = sg.state(), sg.state(), sg.wiener(2)
    theta.d, phi.d = sg.Metric([theta, phi], [[1, 0], [0, sg.sin(theta) ** 2]]).brownian(dW)


def test_it_reads_in_the_users_names():
    class Reverting(sg.Model):
        k, s = sg.param(), sg.param()
        x, dW = sg.state(), sg.wiener()
        x.d = k * (0.1 - x) * sg.dt + s * dW

    want = -sp.Derivative(k * (0.1 - x) * p(x, t), x) + sp.Derivative(s**2 * p(x, t), x, 2) / 2
    assert str(sg.fokker_planck(Reverting)) == str(sp.Eq(p(x, t).diff(t), want))


def test_shared_stratonovich_noise_gives_the_square_of_its_flow():
    class Turning(sg.Model):
        x, y, dW = sg.state(), sg.state(), sg.wiener(stratonovich=True)
        x.d = sg.time * sg.dt + x * y * dW
        y.d = sg.sin(x) * dW

    def flow(f):
        return (x * y * f).diff(x) + (sp.sin(x) * f).diff(y)

    want = -t * p(x, y, t).diff(x) + flow(flow(p(x, y, t))) / 2
    assert sp.expand(sg.fokker_planck(Turning).rhs.doit() - want) == 0


def test_against_volume_brownian_motion_obeys_the_heat_equation():
    point, f = {theta: sp.Rational(7, 10), phi: sp.Rational(3, 10)}, sp.exp(theta) * sp.cos(2 * phi)
    heat = ((sp.sin(theta) * f.diff(theta)).diff(theta) / sp.sin(theta) + f.diff(phi, 2) / sp.sin(theta) ** 2) / 2
    for against, weight in (("volume", 1), ("coordinates", sp.sin(theta))):
        rate = sg.fokker_planck(Sphere, against).rhs.subs(p(theta, phi, t), weight * f).doit()
        assert abs((rate - weight * heat).evalf(30, point)) < 1e-20


def test_vectors_take_sizes_and_the_models_own_p_and_t_are_kept():
    class Crowd(sg.Model):
        N = sg.size()
        p, t = sg.param(), sg.param(N)
        x, dW = sg.state(N), sg.wiener(N)
        x.d = t * sg.dt + p * dW

    found = sg.fokker_planck(Crowd, sizes={"N": 2})
    assert str(found.lhs) == "Derivative(p_(x[0], x[1], t_), t_)"
    assert set(map(str, found.free_symbols)) == {"p", "t[0]", "t[1]", "t_", "x[0]", "x[1]"}
    with pytest.raises(sg.ModelError, match="size N"):
        sg.fokker_planck(Crowd)


@pytest.mark.parametrize("against", ["coordinates", "volume"])
def test_a_wrong_formula_fails_the_librarys_proof(against, monkeypatch):
    right = equation.density_rate
    monkeypatch.setattr(equation, "density_rate", lambda p, h, a, *rest: right(p, h, 2 * a, *rest))
    equation._require_proof.cache_clear()
    with pytest.raises(VerificationError, match="fokker-planck"):
        sg.fokker_planck(Sphere, against)


def test_what_has_no_such_equation_is_refused():
    class Discrete(sg.Model):
        x = sg.state()
        x.next = x / 2

    class Driven(sg.Model):
        push, x, dW = sg.series(), sg.state(), sg.wiener()
        x.d = push * sg.dt + dW

    class Random(sg.Model):
        rate, x, dW = sg.normal(0, std=1), sg.state(), sg.wiener()
        x.d = rate * sg.dt + dW

    class Counting(sg.Model):
        n, x, dW = sg.state(), sg.state(), sg.wiener()
        n.next = n + 1
        x.d = n * sg.dt + dW

    for model, words in ((Discrete, "only an SDE"), (Driven, "series"), (Random, "draws"), (Counting, "state n")):
        with pytest.raises((sg.ModelError, ValueError), match=words):
            sg.fokker_planck(model)
