# Polynomials through given points, one for each draw.

cdef inline void to_newton_form(vec* values, const double* nodes, int count) noexcept nogil:
    """Replace the values at some nodes with their divided differences."""
    cdef int order, node
    for order in range(1, count):
        for node in range(count - 1, order - 1, -1):
            values[node] = (values[node] - values[node - 1]) * (1 / (nodes[node] - nodes[node - order]))
