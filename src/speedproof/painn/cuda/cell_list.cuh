// The parts of a cell list that the search for one prediction shares with the search within molecular dynamics.

// As in atoms/limits.py and cpu/bins.py.
constexpr double MAX_CELLS_AWAY = 1 << 28, MAX_BINS_PER_AXIS = 1 << 20;
constexpr double RELATIVE_MARGIN = 1e-6, ABSOLUTE_MARGIN = 1e-7;

// The same layout as GRID in cpu/bins.py.
struct Grid {
    double cell[3][3], dual[3][3], low[3], scale[3];
    i64 bins[3], reach[3], pbc[3], start, count, is_hashed;
};

// The same layout as _ATOM in neighbors.py: as large as four doubles.
struct Atom {
    double x, y, z;
    int number, owner;
};

// `inputs` is a call's only upload: every atom, and then every structure's grid.
DEVICE const Atom& get_atom(const double* inputs, int atom) { return ((const Atom*)inputs)[atom]; }
DEVICE const Grid& get_grid(const double* inputs, int atom_count, int structure) {
    return ((const Grid*)(inputs + 4 * (i64)atom_count))[structure];
}

// A grid with more bins than atoms is folded into one bucket for each atom, by Fibonacci hashing.
DEVICE int find_bucket(const Grid& grid, i64 bin) {
    return grid.start + (grid.is_hashed ? ((u64)bin * 0x9E3779B97F4A7C15ull >> 32) * grid.count >> 32 : bin);
}

// Sets r to the vector from i to j, and returns its squared length. A pair is the sender's slot, and then the shift.
// The reverse edge's vector is exactly the negative, so both edges are within the cutoff or neither is.
DEVICE double edge_vector(const Grid& grid, const Atom& i, const Atom& j, const int4& pair, double (&r)[3]) {
    r[0] = j.x - i.x;
    r[1] = j.y - i.y;
    r[2] = j.z - i.z;
#pragma unroll
    for (int a = 0; a < 3; ++a) r[a] += pair.y * grid.cell[0][a] + pair.z * grid.cell[1][a] + pair.w * grid.cell[2][a];
    return r[0] * r[0] + r[1] * r[1] + r[2] * r[2];
}

DEVICE bool is_bulk(const Grid& grid) { return grid.pbc[0] && grid.pbc[1] && grid.pbc[2]; }

DEVICE double determinant(const double (&cell)[3][3]) {
    const double *a = cell[0], *b = cell[1], *c = cell[2];
    return a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2]) + a[2] * (b[0] * c[1] - b[1] * c[0]);
}

DEVICE double with_margin(double cutoff) { return cutoff * (1 + RELATIVE_MARGIN) + ABSOLUTE_MARGIN; }

// Spreads the bins of an open axis over the atoms' coordinates. Those are lengths, since the axis has a unit vector at
// right angles to the others.
DEVICE void fit_open_axis(Grid& grid, int axis, double lowest, double highest, double cutoff) {
    const double extent = highest - lowest;
    const int bins = min(max(extent / with_margin(cutoff), 1.0), MAX_BINS_PER_AXIS);
    grid.bins[axis] = bins;
    grid.low[axis] = lowest;
    grid.scale[axis] = bins > 1 ? bins / extent : 0;
    grid.reach[axis] = min(bins - 1, 1);
}

// Returns an atom's bin. The three `wraps` get by how many cells it lies outside on each axis.
DEVICE i64 find_bin(const Grid& grid, const Atom& atom, int* wraps) {
    i64 bin = 0;
    for (int axis = 0; axis < 3; ++axis) {
        const double* dual = grid.dual[axis];
        const double coordinate = atom.x * dual[0] + atom.y * dual[1] + atom.z * dual[2] - grid.low[axis];
        const double wrap = grid.pbc[axis] ? floor(coordinate) : 0;
        wraps[axis] = (int)wrap;
        // Rounding can put an atom just beyond the first or the last bin.
        bin = bin * grid.bins[axis] +
              min(max((int)((coordinate - wrap) * grid.scale[axis]), 0), (int)grid.bins[axis] - 1);
    }
    return bin;
}

// The image of the cell that a bin beyond the grid's edge lies in: a division that rounds down.
DEVICE int cell_image(int unwrapped_bin, int bins) {
    return unwrapped_bin >= 0 ? unwrapped_bin / bins : (unwrapped_bin + 1) / bins - 1;
}

// The atoms, sorted by their bucket. `wraps` has four values for each atom; the last three are from `find_bin`.
struct Buckets {
    const i64* atom_bins;
    const int* wraps;
    const i64 *starts, *stops;  // Each bucket's places in `atoms`.
    const int* atoms;
};

// A warp goes through the bins around the atom `i`, 32 atoms at a time. Every lane calls `visit(is_real, pair, square)`
// each time, so that it can vote. `pair` has the other atom's place in `buckets.atoms`, and then the shift. `square` is
// the squared distance. `is_real` is false where a lane has no atom to offer.
template <class Visit>
DEVICE void visit_candidates(const double* inputs, int atom_count, const Buckets& buckets, int i, Visit visit) {
    const int lane = threadIdx.x % 32;
    const Atom atom = get_atom(inputs, i);
    const Grid& grid = get_grid(inputs, atom_count, atom.owner);
    const int4 wrap_i = ((const int4*)buckets.wraps)[i];
    const int bins0 = grid.bins[0], bins1 = grid.bins[1], bins2 = grid.bins[2];
    const int reach0 = grid.reach[0], reach1 = grid.reach[1], reach2 = grid.reach[2];
    const i64 home = buckets.atom_bins[i];
    const int home0 = home / bins2 / bins1, home1 = home / bins2 % bins1, home2 = home % bins2;
    for (int bin0 = home0 - reach0; bin0 <= home0 + reach0; ++bin0)
        for (int bin1 = home1 - reach1; bin1 <= home1 + reach1; ++bin1)
            for (int bin2 = home2 - reach2; bin2 <= home2 + reach2; ++bin2) {
                const int a = cell_image(bin0, bins0), b = cell_image(bin1, bins1), c = cell_image(bin2, bins2);
                if ((a && !grid.pbc[0]) || (b && !grid.pbc[1]) || (c && !grid.pbc[2])) continue;
                const i64 bin = ((i64)(bin0 - a * bins0) * bins1 + bin1 - b * bins1) * bins2 + bin2 - c * bins2;
                const int bucket = find_bucket(grid, bin), stop = buckets.stops[bucket];
                for (int base = buckets.starts[bucket]; base < stop; base += 32) {
                    // Lanes past the end repeat the last atom.
                    const int place = min(base + lane, stop - 1), j = buckets.atoms[place];
                    const int4 wrap_j = ((const int4*)buckets.wraps)[j];
                    const int4 pair =
                        make_int4(place, a + wrap_i.y - wrap_j.y, b + wrap_i.z - wrap_j.z, c + wrap_i.w - wrap_j.w);
                    double r[3];
                    const double square = edge_vector(grid, atom, get_atom(inputs, j), pair, r);
                    // A hashed bucket may hold atoms of other bins too.
                    visit(base + lane < stop && buckets.atom_bins[j] == bin && (j != i || a || b || c), pair, square);
                }
            }
}
