"""``assay names``."""

from typing import Annotated

from typer import Argument

import assay
from assay.cli import inputs
from assay.cli.groups import with_groups
from assay.core.errors import InputError, listing


@with_groups(data=inputs.data_argument)
def names(
    data: "assay.Data",
    pseudonyms: Annotated[
        list[str] | None, Argument(help="Such as sample-000012 or group-00003. Default: all.")
    ] = None,
) -> None:
    """Show which files a report's numbered samples are. Give the data and its options as the run had them."""
    table = assay.Engine().names(data)
    if pseudonyms:
        keys = table.filter(["id", "group"])
        if strangers := sorted(set(pseudonyms) - set(keys.to_numpy().ravel())):
            raise InputError(f"The data has no {listing(strangers)}. Its last sample is {table['id'].iloc[-1]}.")
        table = table[keys.isin(pseudonyms).any(axis=1)]
    for row in (table.columns, *table.itertuples(index=False)):
        print(*row, sep="\t")
