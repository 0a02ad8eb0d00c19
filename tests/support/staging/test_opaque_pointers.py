"""The staged code needs none of llvmlite's typed pointers, which are to go."""

from modules import ROOT, printed


def test_kernels_and_teams_run_on_opaque_pointers_alone():
    program = """
        import sys
        import numpy as np
        from llvmlite import ir
        import symgrad as sg

        sys.path.insert(0, sys.argv[1])
        from modules import held_to

        assert str(ir.IntType(8).as_pointer()) == "ptr"

        class Layer(sg.Model):
            K, D = sg.size(), sg.size()
            W, x, label = sg.param(K, D), sg.series(D), sg.series(index=K)
            loss = (W @ x)[label]

        def refusing_types(module):
            # The switch above changes only how pointers print, and leaves their types there to be read.
            plain = module.Value.__init__

            def checked(self, llvm):
                assert not llvm.type.is_pointer or llvm.type.is_opaque, llvm
                plain(self, llvm)

            module.Value.__init__ = checked
            return module

        x, label = np.arange(600.0).reshape(3, 5, 40), np.arange(15).reshape(3, 5) % 4
        want = np.eye(4)[label.ravel()].T @ x.reshape(15, 40)
        for layout in ("team", "rows"):
            module = refusing_types(held_to(sg.compile(Layer), layout))
            print(np.array_equal(module.gradient({"W": np.ones((4, 40))}, x=x, label=label, threads=2).grad["W"], want))
        """
    assert printed(program, ROOT / "tests", LLVMLITE_ENABLE_IR_LAYER_TYPED_POINTERS=0).split() == ["True", "True"]
