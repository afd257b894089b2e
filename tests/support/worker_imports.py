"""What the workers' fork server imports. It leaves out the Hub client, which reads a test's environment on import."""

# ruff: noqa: F401
import engine.convert.folder
import engine.loading
import engine.runtime.runner
import engine.worker.child
import tests.support.forked
from engine.core.parsing.text_files import decode_text
from engine.runtime.operators import _supported_operators

# Both load tables on first use, which every forked worker would otherwise do again.
decode_text(b"{}", "")
_supported_operators()
