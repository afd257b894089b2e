"""On PYTHONPATH, this puts the DirectML double into every worker process."""

import os
import sys

if "--multiprocessing-fork" in sys.orig_argv:
    from tests.engine.directml.double import Device

    Device(os.environ["DIRECTML_DOUBLE"]).install()
