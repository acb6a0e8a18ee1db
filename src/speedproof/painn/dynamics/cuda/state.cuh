// The state of a simulation on the device. Lengths are in Å, and energies in eV.

// As in dynamics/types.py and atoms/limits.py.
enum { POTENTIAL_ENERGY, KINETIC_ENERGY, PRESSURE, VOLUME, SPREAD, OBSERVABLES };
enum {
    RUNNING, CELL_COLLAPSED, CELL_EXPLODED, MOVED_TOO_FAR, TOO_MANY_NEIGHBORS,
    OVERLAP, NOT_FINITE, TOO_HOT, SPREAD_PASSED
};
enum { THERMOSTAT_STREAM, BAROSTAT_STREAM };
constexpr double MAX_MOVE_ANGSTROM = 1;

constexpr int MAX_REPLICA_THREADS = 512;  // Of a block that owns a replica, as in launch.py.

// The same layout as REPLICA in dynamics/types.py.
struct Replica {
    u64 key;
    i64 start, atoms;
    double thermal_energy, pressure, max_kinetic_energy, min_volume, max_volume;
};

// One replica's part of the state, besides its atoms. The same layout as PROGRESS in state.py, which explains it.
struct Progress {
    double cell[3][3], observables[OBSERVABLES];
    i64 stop_reason, stop_step, step, last_step, first_record;
    i64 is_waiting, frames, most_pairs, searches;
    i64 has_list, moved_too_far, is_crowded;
    double scale, listed_cell_size;

    DEVICE bool is_active() const { return stop_reason == RUNNING && !is_waiting && step < last_step; }

    // Stops the replica in the step that it is taking.
    DEVICE void stop(int reason) {
        stop_reason = reason;
        stop_step = step + 1;
    }

    // A length that grows with the cell, which only ever changes in scale. It is zero without a cell.
    DEVICE double cell_size() const {
        double size = 0;
#pragma unroll
        for (int entry = 0; entry < 9; ++entry) size += fabs(cell[entry / 3][entry % 3]);
        return size;
    }
};

// A view of the buffer that has the whole state: the atoms' positions, momenta and forces, and each replica's progress.
struct State {
    double *positions, *momenta, *forces;
    Progress* progress;

    DEVICE State(double* buffer, i64 atom_count)
        : positions(buffer),
          momenta(buffer + 3 * atom_count),
          forces(buffer + 6 * atom_count),
          progress((Progress*)(buffer + 9 * atom_count)) {}
};
