import sys

# Elsewhere, test_under_wine.py runs these.
collect_ignore = [] if sys.platform == "win32" else ["test_real_directml.py", "test_system.py"]
