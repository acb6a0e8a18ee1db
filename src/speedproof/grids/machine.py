"""The batched paths' instruction set, and the row that holds one grid. `grids.cu` has the same numbers.

A value has a header, and cells in a plane. An integer n is (n, n), so it broadcasts beside a vector. A patch is its
box's corner and size, with EMPTY where it has no cell, so a shift loses nothing. Objects have a plane of labels too.
"""

CELLS, EMPTY, COLOURS, MOST_VALUES, MOST_PLANES, MOST_LABEL_PLANES = 1024, 255, 16, 128, 16, 4
HEAD = 16
ROW = HEAD + CELLS
"""Bytes. The head is four int32: the status, a result's kind, and its height and width or its two numbers."""
OK, UNDEFINED, BEYOND = range(3)
"""BEYOND: too large or too odd for the machine, so the plain primitives decide."""
GRID, INTEGER, VECTOR = range(3)

TOP, LEFT, HEIGHT, WIDTH, COUNT, FIELDS = range(6)
"""A header. COUNT is a patch's cells, or the number of objects. For objects, TOP is one more than the last label."""
(
    CONSTANT, ARITHMETIC, MEASURE, COLOUR, TURN, CROP, SCALE, CONCAT, COMPRESS, RECOLOUR, CANVAS, SELECT, SHIFT, PAINT,
    GRAVITATE, OBJECTS, PARTITION, CHOOSE, FILTER, MERGE, RESULT,
) = range(21)  # fmt: skip
WORDS = 7
"""Of an instruction: the operation, three values, a mode, and the result's planes of cells and of labels."""
