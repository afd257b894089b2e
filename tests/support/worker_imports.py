"""What the workers' fork server imports. It leaves out the Hub client, which reads a test's environment on import."""

# ruff: noqa: F401
import engine.convert.folder
import engine.loading
import engine.runtime.runner
import engine.worker.child
import tests.support.forked
