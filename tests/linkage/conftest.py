import sys
from pathlib import Path

# Tests are imported by path, so their neighbours are not importable otherwise.
sys.path.append(str(Path(__file__).parent))
