"""The message step on the CPU, forwards and backwards, in the notation of `reference.py`.

A name such as `grad_s` is the energy's gradient for `s`. Nothing of the size of edges × features is stored: each
message is added to sums in registers as soon as it is computed. The outermost loop takes one vector of features at a
time, so that its part of the filter table stays in the cache.

The first layer is compiled apart. Its v is zero, so m2 has no effect; its h is a table by element; and no gradient
needs to pass through it to an earlier layer.
"""

from collections.abc import Callable

from speedproof.cpu.jit import helper, subroutine
from speedproof.cpu.pointers import Pointer, advance
from speedproof.cpu.simd import LANES, load, multiply_add, splat, store, sum_lanes_of_four
from speedproof.painn.cpu.dense import activate, activate_back
from speedproof.painn.cpu.edges import EdgeArrays
from speedproof.painn.cpu.filter_table import PIECE_SIZE, filter_value, filter_value_and_slope
from speedproof.painn.cpu.storage import (
    MATRICES_PER_LAYER,
    MESSAGE_IN,
    MESSAGE_OUT,
    MESSAGE_SLOPES,
    TRANSPOSED,
    V_AFTER_MESSAGE,
    H,
    Network,
    S,
    V,
    apply_matrix,
    layer_array,
    layer_gradients,
    weights_at,
)
from speedproof.painn.cpu.vectors import Triple, Vector, add_scaled, dot, load_triple, store_triple


@helper
def _read_edge(edges: EdgeArrays, edge: int, table: Pointer) -> tuple[int, Pointer, Vector, Triple]:
    """Return an edge's other atom, its piece of the filter table, its place t in that piece, and its direction u."""
    geometry = advance(edges.geometry, 4 * edge)
    u = splat(geometry[1], LANES), splat(geometry[2], LANES), splat(geometry[3], LANES)
    return edges.links[2 * edge], advance(table, edges.links[2 * edge + 1]), splat(geometry[0], LANES), u


def _make_forward(is_first_layer: bool) -> Callable[..., None]:
    @subroutine
    def forward(
        start: int,
        stop: int,
        F: int,
        edges: EdgeArrays,
        elements: Pointer,
        tables: Pointer,
        table_size: int,
        h: Pointer,
        v: Pointer,
        s: Pointer,
        new_v: Pointer,
    ) -> None:
        """Add the messages that these atoms receive to `s` in place, and to `v` in `new_v`."""
        zero = splat(0.0, LANES)
        for f in range(0, F, LANES):
            table = advance(tables, f // LANES * table_size)
            for atom in range(start, stop):
                sum0 = zero  # Of m0.
                sum1 = (zero, zero, zero)  # Of m1 u.
                sum2 = (zero, zero, zero)  # Of m2 v[sender].
                for edge in range(edges.starts[atom], edges.stops[atom]):
                    sender, piece, t, u = _read_edge(edges, edge, table)
                    if is_first_layer:
                        at = elements[sender] * 3 * F + f
                    else:
                        at = sender * 3 * F + f
                    sum0 = multiply_add(filter_value(piece, 0, t), load(h, at, LANES), sum0)
                    sum1 = add_scaled(filter_value(piece, 1, t) * load(h, at + F, LANES), u, sum1)
                    if not is_first_layer:
                        m2 = filter_value(piece, 2, t) * load(h, at + 2 * F, LANES)
                        sum2 = add_scaled(m2, load_triple(v, at, F), sum2)

                at = atom * 3 * F + f
                if not is_first_layer:
                    x, y, z = load_triple(v, at, F)
                    sum1 = (sum1[0] + sum2[0] + x, sum1[1] + sum2[1] + y, sum1[2] + sum2[2] + z)
                store(s, atom * F + f, load(s, atom * F + f, LANES) + sum0)
                store_triple(new_v, at, F, sum1)

    return forward


def _make_backward(is_first_layer: bool) -> Callable[..., None]:
    @subroutine
    def backward(
        start: int,
        stop: int,
        F: int,
        edges: EdgeArrays,
        elements: Pointer,
        tables: Pointer,
        table_size: int,
        h: Pointer,
        v: Pointer,
        gradients: Pointer,
        grad_h: Pointer,
        earlier_gradients: Pointer,
    ) -> None:
        """Take the gradients back through the messages that these atoms have sent.

        Every edge has its reverse, so the atoms that one receives from are also those that it sends to, along -u.
        Thus an atom gathers from its own edges, as in the forward pass, and no thread writes to another's atoms.

        The results are each edge's gradients, `grad_h` for this block alone, and the rows of v in `earlier_gradients`.
        """
        zero = splat(0.0, LANES)
        for f in range(0, F, LANES):
            table = advance(tables, f // LANES * table_size)
            for atom in range(start, stop):
                if is_first_layer:
                    h0, h1, h2 = load_triple(h, elements[atom] * 3 * F + f, F)
                    sender_v = (zero, zero, zero)
                else:
                    h0, h1, h2 = load_triple(h, atom * 3 * F + f, F)
                    sender_v = load_triple(v, atom * 3 * F + f, F)
                h2_v = (sender_v[0] * h2, sender_v[1] * h2, sender_v[2] * h2)
                grad_h0 = zero
                minus_grad_h1 = zero
                grad_h2_v = (zero, zero, zero)

                for edge in range(edges.starts[atom], edges.stops[atom]):
                    receiver, piece, t, u = _read_edge(edges, edge, table)
                    grad_s = load(gradients, receiver * 4 * F + f, LANES)
                    grad_v = load_triple(gradients, receiver * 4 * F + F + f, F)
                    filter0, slope0 = filter_value_and_slope(piece, 0, t)
                    filter1, slope1 = filter_value_and_slope(piece, 1, t)
                    minus_grad_m1 = dot(grad_v, u)  # The message went along -u.
                    m1 = filter1 * h1
                    grad_t = slope0 * h0 * grad_s - slope1 * h1 * minus_grad_m1
                    if not is_first_layer:
                        filter2, slope2 = filter_value_and_slope(piece, 2, t)
                        grad_h0 = multiply_add(filter0, grad_s, grad_h0)
                        minus_grad_h1 = multiply_add(filter1, minus_grad_m1, minus_grad_h1)
                        grad_t = multiply_add(slope2, dot(grad_v, h2_v), grad_t)
                        grad_h2_v = add_scaled(filter2, grad_v, grad_h2_v)
                    # All features share the edge's t and u, so their gradients are summed over the lanes.
                    over_lanes = sum_lanes_of_four(grad_t, m1 * grad_v[0], m1 * grad_v[1], m1 * grad_v[2])
                    store(edges.gradients, 4 * edge, load(edges.gradients, 4 * edge, 4) + over_lanes)

                if not is_first_layer:
                    grad_h2 = dot(grad_h2_v, sender_v)
                    store_triple(grad_h, (atom - start) * 3 * F + f, F, (grad_h0, zero - minus_grad_h1, grad_h2))
                    # v reaches the energy through the messages that carry it, and by passing through the step.
                    at = atom * 4 * F + F + f
                    store_triple(earlier_gradients, at, F, add_scaled(h2, grad_h2_v, load_triple(gradients, at, F)))

    return backward


_first_forward = _make_forward(is_first_layer=True)
_later_forward = _make_forward(is_first_layer=False)
_first_backward = _make_backward(is_first_layer=True)
_later_backward = _make_backward(is_first_layer=False)


@helper
def _message_inputs(net: Network, layer: int, arena: Pointer, plane: int) -> tuple[Pointer, int, Pointer, Pointer]:
    """Return a layer's filter tables, the size of one vector's table, h and v."""
    table_size = net.table_pieces * PIECE_SIZE
    tables = weights_at(net, net.tables_offset + layer * (net.features // LANES) * table_size)
    if layer == 0:
        h = weights_at(net, net.first_context_offset)
    else:
        h = layer_array(arena, plane, layer, H)
    return tables, table_size, h, layer_array(arena, plane, layer, V)


@subroutine
def context(net: Network, layer: int, start: int, rows: int, arena: Pointer, plane: int, scratch: Pointer) -> None:
    """Compute h from s for a block of atoms, in any layer but the first."""
    F = net.features
    matrices = layer * MATRICES_PER_LAYER
    apply_matrix(net, matrices + MESSAGE_IN, advance(arena, S * plane + start * F), rows, scratch)
    activate(net.activation, scratch, rows * F, advance(layer_array(arena, plane, layer, MESSAGE_SLOPES), start * F))
    apply_matrix(
        net, matrices + MESSAGE_OUT, scratch, rows, advance(layer_array(arena, plane, layer, H), start * 3 * F)
    )


@subroutine
def message(
    net: Network, layer: int, start: int, rows: int, edges: EdgeArrays, elements: Pointer, arena: Pointer, plane: int
) -> None:
    """Pass messages to a block of atoms. The h and v of all their neighbours must be ready."""
    tables, table_size, h, v = _message_inputs(net, layer, arena, plane)
    s = advance(arena, S * plane)
    new_v = advance(arena, V_AFTER_MESSAGE * plane)
    if layer == 0:
        _first_forward(start, start + rows, net.features, edges, elements, tables, table_size, h, v, s, new_v)
    else:
        _later_forward(start, start + rows, net.features, edges, elements, tables, table_size, h, v, s, new_v)


@subroutine
def message_back(
    net: Network,
    layer: int,
    start: int,
    rows: int,
    edges: EdgeArrays,
    elements: Pointer,
    arena: Pointer,
    plane: int,
    scratch: Pointer,
) -> None:
    """Take a block's gradients back through `message` and `context`. Those of all its neighbours must be ready."""
    F = net.features
    tables, table_size, h, v = _message_inputs(net, layer, arena, plane)
    gradients = layer_gradients(arena, plane, layer)
    earlier_gradients = layer_gradients(arena, plane, layer + 1)  # The other of the two arrays.
    grad_h = scratch
    arguments = (
        start,
        start + rows,
        F,
        edges,
        elements,
        tables,
        table_size,
        h,
        v,
        gradients,
        grad_h,
        earlier_gradients,
    )
    if layer == 0:
        _first_backward(*arguments)
        return
    _later_backward(*arguments)

    transposes = layer * MATRICES_PER_LAYER + TRANSPOSED
    grad_hidden = advance(scratch, 3 * rows * F)
    apply_matrix(net, transposes + MESSAGE_OUT, grad_h, rows, grad_hidden)
    activate_back(grad_hidden, rows * F, advance(layer_array(arena, plane, layer, MESSAGE_SLOPES), start * F))
    grad_s_through_h = scratch  # grad_h has been used.
    apply_matrix(net, transposes + MESSAGE_IN, grad_hidden, rows, grad_s_through_h)
    for row in range(rows):
        for f in range(0, F, LANES):
            at = (start + row) * 4 * F + f
            store(earlier_gradients, at, load(gradients, at, LANES) + load(grad_s_through_h, row * F + f, LANES))
