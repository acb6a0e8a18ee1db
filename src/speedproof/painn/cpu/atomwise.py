"""The steps that treat each atom by itself on the CPU: the embedding, the update and the readout.

Each takes a block of `rows` atoms from `start` on. The notation is that of `reference.py`, and a name such as `grad_s`
is the energy's gradient for `s`. The last layer has no b1, since nothing reads its vectors.
"""

import numpy as np

from speedproof.cpu.jit import helper, subroutine
from speedproof.cpu.pointers import Pointer, advance
from speedproof.cpu.simd import LANES, load, multiply_add, splat, square_root, store, sum_lanes
from speedproof.painn.cpu.dense import activate, activate_back
from speedproof.painn.cpu.storage import (
    MATRICES_PER_LAYER,
    MIX,
    NORMS,
    PQ,
    TRANSPOSED,
    UPDATE_IN,
    UPDATE_OUT,
    UPDATE_SLOPES,
    V_AFTER_MESSAGE,
    B,
    Network,
    S,
    V,
    apply_matrix,
    layer_array,
    layer_gradients,
    output_width,
    weights_at,
)
from speedproof.painn.cpu.vectors import add_scaled, dot, load_triple, store_triple


@helper
def embed(net: Network, start: int, rows: int, elements: Pointer, arena: Pointer, plane: int) -> None:
    """Set each atom's s to the embedding of its element."""
    F = net.features
    embedding = weights_at(net, net.embedding_offset)
    for atom in range(start, start + rows):
        for f in range(0, F, LANES):
            store(arena, S * plane + atom * F + f, load(embedding, elements[atom] * F + f, LANES))


@subroutine
def update(net: Network, layer: int, start: int, rows: int, arena: Pointer, plane: int, scratch: Pointer) -> None:
    """Update s in place, and write the next layer's v."""
    F = net.features
    matrices = layer * MATRICES_PER_LAYER
    b_width = output_width(net, matrices + UPDATE_OUT)
    s = advance(arena, S * plane + start * F)
    v = advance(arena, V_AFTER_MESSAGE * plane + start * 3 * F)
    pq = advance(layer_array(arena, plane, layer, PQ), start * 6 * F)
    norms = advance(layer_array(arena, plane, layer, NORMS), start * F)
    b = advance(layer_array(arena, plane, layer, B), start * b_width)
    joined = scratch  # (rows, 2F): s, and the norm of P.
    hidden = advance(scratch, 2 * rows * F)

    # The mixing treats x, y and z alike, so each component is a row of the product.
    apply_matrix(net, matrices + MIX, v, 3 * rows, pq)
    for row in range(rows):
        for f in range(0, F, LANES):
            P = load_triple(pq, row * 6 * F + f, 2 * F)
            norm = square_root(dot(P, P) + splat(net.epsilon, LANES))
            store(joined, row * 2 * F + f, load(s, row * F + f, LANES))
            store(joined, row * 2 * F + F + f, norm)
            store(norms, row * F + f, norm)

    apply_matrix(net, matrices + UPDATE_IN, joined, rows, hidden)
    activate(net.activation, hidden, rows * F, advance(layer_array(arena, plane, layer, UPDATE_SLOPES), start * F))
    apply_matrix(net, matrices + UPDATE_OUT, hidden, rows, b)

    next_v = advance(layer_array(arena, plane, layer + 1, V), start * 3 * F)
    for row in range(rows):
        for f in range(0, F, LANES):
            P = load_triple(pq, row * 6 * F + f, 2 * F)
            Q = load_triple(pq, row * 6 * F + F + f, 2 * F)
            b0 = load(b, row * b_width + f, LANES)
            b2 = load(b, row * b_width + F + f, LANES)
            store(s, row * F + f, load(s, row * F + f, LANES) + multiply_add(b2, dot(P, Q), b0))
            if b_width > 2 * F:
                b1 = load(b, row * b_width + 2 * F + f, LANES)
                store_triple(next_v, row * 3 * F + f, F, add_scaled(b1, Q, load_triple(v, row * 3 * F + f, F)))


@subroutine
def update_back(net: Network, layer: int, start: int, rows: int, arena: Pointer, plane: int, scratch: Pointer) -> None:
    """Take the gradients for s and v back through `update`, in place. The last layer starts with none for v."""
    F = net.features
    transposes = layer * MATRICES_PER_LAYER + TRANSPOSED
    b_width = output_width(net, layer * MATRICES_PER_LAYER + UPDATE_OUT)
    has_b1 = b_width > 2 * F
    pq = advance(layer_array(arena, plane, layer, PQ), start * 6 * F)
    norms = advance(layer_array(arena, plane, layer, NORMS), start * F)
    b = advance(layer_array(arena, plane, layer, B), start * b_width)
    gradients = advance(layer_gradients(arena, plane, layer), start * 4 * F)
    grad_pq = scratch
    grad_b = advance(scratch, 6 * rows * F)
    grad_joined = advance(scratch, 9 * rows * F)
    grad_hidden = advance(scratch, 11 * rows * F)

    # From s += b0 + b2 (P · Q) and v += b1 Q back to b, and on through the two dense layers.
    for row in range(rows):
        for f in range(0, F, LANES):
            P = load_triple(pq, row * 6 * F + f, 2 * F)
            Q = load_triple(pq, row * 6 * F + F + f, 2 * F)
            grad_s = load(gradients, row * 4 * F + f, LANES)
            store(grad_b, row * b_width + f, grad_s)
            store(grad_b, row * b_width + F + f, grad_s * dot(P, Q))
            if has_b1:
                store(grad_b, row * b_width + 2 * F + f, dot(load_triple(gradients, row * 4 * F + F + f, F), Q))
    apply_matrix(net, transposes + UPDATE_OUT, grad_b, rows, grad_hidden)
    activate_back(grad_hidden, rows * F, advance(layer_array(arena, plane, layer, UPDATE_SLOPES), start * F))
    apply_matrix(net, transposes + UPDATE_IN, grad_hidden, rows, grad_joined)

    # P reaches the energy through its norm and through P · Q; Q through P · Q and through the new v.
    for row in range(rows):
        for f in range(0, F, LANES):
            P = load_triple(pq, row * 6 * F + f, 2 * F)
            Q = load_triple(pq, row * 6 * F + F + f, 2 * F)
            grad_s = load(gradients, row * 4 * F + f, LANES)
            grad_norm_over_norm = load(grad_joined, row * 2 * F + F + f, LANES) / load(norms, row * F + f, LANES)
            grad_dot = grad_s * load(b, row * b_width + F + f, LANES)
            grad_P = add_scaled(grad_norm_over_norm, P, (grad_dot * Q[0], grad_dot * Q[1], grad_dot * Q[2]))
            grad_Q = (grad_dot * P[0], grad_dot * P[1], grad_dot * P[2])
            if has_b1:
                b1 = load(b, row * b_width + 2 * F + f, LANES)
                grad_Q = add_scaled(b1, load_triple(gradients, row * 4 * F + F + f, F), grad_Q)
            store_triple(grad_pq, row * 6 * F + f, 2 * F, grad_P)
            store_triple(grad_pq, row * 6 * F + F + f, 2 * F, grad_Q)
            store(gradients, row * 4 * F + f, grad_s + load(grad_joined, row * 2 * F + f, LANES))

    grad_v_through_pq = grad_b  # grad_b has been used.
    apply_matrix(net, transposes + MIX, grad_pq, 3 * rows, grad_v_through_pq)
    for row in range(rows):
        for f in range(0, 3 * F, LANES):
            at = row * 4 * F + F + f
            grad_v = load(grad_v_through_pq, row * 3 * F + f, LANES)
            if has_b1:
                grad_v = grad_v + load(gradients, at, LANES)
            store(gradients, at, grad_v)


@subroutine
def readout(
    net: Network, start: int, rows: int, arena: Pointer, plane: int, scratch: Pointer, energies: Pointer
) -> None:
    """Compute the atoms' energies, and at once their gradient for s, while the block is still in the cache."""
    F = net.features
    matrices = net.layers * MATRICES_PER_LAYER
    # The scratch space is cut into buffers. The first two take turns as input and output; the others hold the slopes.
    buffer_size = rows * net.widest_layer
    slopes = advance(scratch, 2 * buffer_size)

    x = advance(arena, S * plane + start * F)
    for layer in range(net.hidden_readout_layers):
        out = advance(scratch, layer % 2 * buffer_size)
        apply_matrix(net, matrices + 2 * layer, x, rows, out)
        size = rows * output_width(net, matrices + 2 * layer)
        activate(net.readout_activation, out, size, advance(slopes, layer * buffer_size))
        x = out

    # The last map is a dot product, so its gradient for x is its own weights.
    last_weights = weights_at(net, net.readout_last_offset)
    width = net.readout_last_size
    grad_x = advance(scratch, net.hidden_readout_layers % 2 * buffer_size)
    for row in range(rows):
        energy = splat(0.0, LANES)
        for f in range(0, width, LANES):
            energy = multiply_add(load(x, row * width + f, LANES), load(last_weights, f, LANES), energy)
            store(grad_x, row * width + f, load(last_weights, f, LANES))
        bias = last_weights[width]
        energies[start + row] = np.float64(sum_lanes(energy)) + bias

    for layer in range(net.hidden_readout_layers - 1, -1, -1):
        out = advance(scratch, layer % 2 * buffer_size)
        activate_back(grad_x, rows * output_width(net, matrices + 2 * layer), advance(slopes, layer * buffer_size))
        apply_matrix(net, matrices + 2 * layer + TRANSPOSED, grad_x, rows, out)
        grad_x = out

    gradients = advance(layer_gradients(arena, plane, net.layers - 1), start * 4 * F)
    for row in range(rows):
        for f in range(0, F, LANES):
            store(gradients, row * 4 * F + f, load(grad_x, row * F + f, LANES))
