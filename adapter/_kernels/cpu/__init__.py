"""CPU kernels: Python functions that, when called, emit LLVM vector code.

Plain Python in a kernel runs at compile time, so `if` specialises and `for ... in range` unrolls.
Run-time control flow is `loop`, `spans` and `when`. See docs/architecture.md.
"""
