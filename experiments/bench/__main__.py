"""python -m experiments.bench [MODULE[.FUNCTION]]...: each module runs in a process of its own."""

import importlib
import pkgutil
import subprocess
import sys

from experiments import bench

modules = [module.name for module in pkgutil.iter_modules(bench.__path__) if module.name[0] != "_"]
if len(sys.argv) != 2:
    commands = ([sys.executable, "-m", bench.__name__, name] for name in sys.argv[1:] or modules)
    sys.exit(max(subprocess.run(command).returncode for command in commands))
name, _, only = sys.argv[1].partition(".")
if name not in modules:
    sys.exit(f"the benchmarks are {', '.join(modules)}")
module = importlib.import_module(f"{bench.__name__}.{name}")
print(f"\n## {name}")
module.header()
for function in [getattr(module, only)] if only else module.ALL:
    function()
