"""``assay list``."""

import assay
from assay.cli import options


def catalogue(plugin: options.Plugins = None) -> None:
    """List the perturbations, attacks and suites."""
    options.run_plugins(plugin)
    table = assay.Engine().catalogue()
    for entry in table.itertuples():
        print(f"{entry.name:<20}{entry.unit:<32}{', '.join(f'{strength:.4g}' for strength in entry.severities)}")
    print()
    for suite, members in table.explode("suites").groupby("suites", sort=False)["name"]:
        print(f"{suite}: {', '.join(members)}")
