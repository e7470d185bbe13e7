"""The parts of `kernels`. `setup.py` compiles them into it; they cannot be imported."""
