"""Working beside a notebook's cells in its kernel."""

import contextvars
import threading
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython


def shell() -> Any:
    """IPython's shell, or None outside IPython."""
    return get_ipython()


def start_thread(work: Callable[..., Any], *arguments: Any) -> threading.Thread:
    """Start a thread whose output belongs to the cell that is running now."""
    context = contextvars.copy_context()
    thread = threading.Thread(
        target=context.run, args=(work, *arguments), name=f"rlnb {work.__name__}", daemon=True
    )
    thread.start()
    return thread
