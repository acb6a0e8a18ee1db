// PaiNN on a GPU: a cell list, and the network forwards and backwards. The modules beside it launch the kernels.
//
// The notation is that of reference.py, and a name such as grad_s is the energy's gradient for s. Atoms are sorted into
// slots by their bin, and the rows of the network's arrays are slots. No sum of floats is atomic, so a result repeats
// bit for bit.

#include "common.cuh"
#include "cell_list.cuh"
#include "neighbors.cuh"
#include "edges.cuh"
#include "messages.cuh"
#include "atomwise.cuh"
#include "products.cuh"
#include "totals.cuh"
#include "device_arrays.cuh"
