"""How a study scales with cores and seeds, what saving costs, and cold against warm starts."""

import argparse
import tempfile

from commands import phases, run
from measure import CORES, heading, row

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=(10, 100), help="Few, and many")
    given, study = parser.parse_known_args()
    study, (few, many), all_cores = study or ["metagrid"], given.seeds, len(CORES)
    columns = ["Start", "Seeds", "Cores", "Seconds", "Peak memory", "Saving, of the phases"]
    heading(f"`jaxskills {' '.join(study)}`", columns)
    with tempfile.TemporaryDirectory() as folder:
        for label, seeds, cores in (
            ("Cold", few, all_cores),
            ("Warm", few, all_cores),
            ("Warm", few, 1),
            ("Warm", many, all_cores),
            ("Warm", many, 1),
        ):
            seconds, peak, out = run([*study, "--seeds", str(seeds)], folder, cores)
            saving = phases(out)["saving"]
            row(label, seeds, cores, f"{seconds:.0f}", f"{peak:.2f} GB", f"{saving:.1%}")
