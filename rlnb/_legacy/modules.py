"""Old module paths, which users' pickles and queued batch scripts still name.

`import rlnb` installs the finder, and any such path begins with that import.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

# Each old module, and the modules that now hold its names. Entries are never removed.
MOVED: dict[str, tuple[str, ...]] = {
    "acting": (),
    "acting.actions": ("policy.actions",),
    "acting.encoders": ("policy.encoders",),
    "acting.exploration": ("policy.exploration",),
    "acting.observations": ("policy.observations",),
    "acting.policy": ("policy.policy", "policy.spec"),
    "acting.policy_file": ("policy.policy",),
    "checking": ("api.check",),
    "cluster.head": ("cluster.main",),
    "comparing": ("experiments.compare",),
    "evaluation": ("analysis.evaluate",),
    "figures.kinds": ("figures.panels",),
    "grouping": ("experiments.grouping",),
    "launch": ("api.train",),
    "log": ("api.log",),
    "recording": ("api.record",),
    "rules": ("config.when",),
    "run": ("api.run",),
    "sweeping": ("experiments.sweep",),
    "widgets.designer": (),
    "widgets.designer.window": ("designer",),
    "worker.building": ("worker.env_factory",),
    "worker.callbacks": ("stats.callbacks",),
}
# Classes that an old module's pickles name in a module that has stayed: where, then, and now.
_RENAMED = {
    "comparing": (
        ("figures.seeds", "Library", "RunCache"),
        ("figures.series", "Growing", "GrowingArray"),
    ),
}


class _Finder:
    """Also the loader. The base classes in importlib.abc would double the time of the import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("rlnb.") or (homes := MOVED.get(name[5:])) is None:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, loader_state=homes, is_package=not homes)

    def create_module(self, spec: ModuleSpec) -> None:
        return None  # the usual kind

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        homes = [import_module(f"rlnb.{home}") for home in module.__spec__.loader_state]
        for place, old, new in _RENAMED.get(module.__name__[5:], ()):
            owner = import_module(f"rlnb.{place}")
            setattr(owner, old, getattr(owner, new))

        def look_up(name: str) -> Any:
            for home in homes:
                if not name.startswith("__") and hasattr(home, name):
                    return getattr(home, name)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = look_up

    def get_code(self, name: str) -> CodeType:
        """For `python -m` with an old path."""
        home = f"rlnb.{MOVED[name[5:]][0]}"
        source = f"import runpy; runpy.run_module({home!r}, run_name='__main__', alter_sys=True)"
        return compile(source, name, "exec")


def install() -> None:
    sys.meta_path.append(_Finder())  # last, so that it is asked only for what does not exist
