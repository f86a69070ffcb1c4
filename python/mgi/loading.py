"""Loads another library's data as an MGI table, optionally on another device."""

from mgi import _native, arguments, producers
from mgi.errors import InvalidError
from mgi.tables import Table


def table(data: object, device: object = None, *, copy: bool = False) -> Table:
    """Reads any supported input into a Table, which can be used many times. Needs no group.

    Args:
        device: Moves the rows to "cpu", or to a GPU such as "cuda:0". Default: no move.
        copy: Copies the rows even if they need not move, so that the table shares no memory.
    """
    target = None if device is None else arguments.device("device", device)
    schema, given = producers.read(data, producers.NO_TARGET)
    batches = []
    for batch in given:
        to = batch.device if target is None else target
        batches.append(_native.copy(schema, batch, to) if copy or to != batch.device else batch)
    if not batches:
        raise InvalidError("the input has no batch; give it an empty one")
    if len({batch.device for batch in batches if batch.rows}) > 1:
        raise InvalidError("the rows lie on several devices; give `device`, to move them to one")
    return Table(schema, batches)
