"""The parts of `scanner`. `setup.py` compiles them into it; they cannot be imported."""
