"""On PYTHONPATH, this puts the DirectML double into every worker process."""

import multiprocessing
import os
import sys

# A spawned worker runs this file before it knows its parent, and a forked worker runs it afterwards.
if "--multiprocessing-fork" in sys.orig_argv or multiprocessing.parent_process():
    from tests.engine.directml.double import Device

    Device(os.environ["DIRECTML_DOUBLE"]).install()
