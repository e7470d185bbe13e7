import runpy

runpy.run_path("foldstat/core/compilation.py", run_name="__main__")
