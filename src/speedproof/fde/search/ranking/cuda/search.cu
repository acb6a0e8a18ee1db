// The kernels of a search, in the order in which they run. Every search needs most of them, so they compile together.
// `Queries` in ranking/types.py gives the formulas, and arrays.py the layouts.
//
// Each array is an allocation of its own, and the rows that are read 16 bytes at a time are multiples of that size. So
// those loads are aligned.
#include "table.cuh"
#include "first_stage.cuh"
#include "select.cuh"
#include "rerank.cuh"
