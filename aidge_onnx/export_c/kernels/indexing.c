/* Moves the offset by one set of indices, or returns 0 if one is out of range. Those below 0 count from the end.
   For each of the `coordinates`, `a` is the step in the data and `b` is where its index lies in the set. */
static int follow_I(const axis *coordinates, const I_t *indices, int32_t *offset) {
    for (; coordinates->size; coordinates++) {
        const int64_t index = indices[coordinates->b];
        if (index < -coordinates->size || index >= coordinates->size) return 0;
        *offset += (int32_t)(index < 0 ? index + coordinates->size : index) * coordinates->a;
    }
    return 1;
}

/* Fails on an index out of range. */
static int gather_X_I(const axis *axes, const axis *coordinates, const X_t *x, const I_t *indices, X_t *y) {
    place at;
    FOR_EACH(at, axes) {
        int32_t offset = at.a;
        if (!follow_I(coordinates, indices + at.b, &offset)) return 1;
        y[at.y] = x[offset];
    }
    return 0;
}

static X_t second_X(X_t a, X_t b) {
    (void)a;
    return b;
}

/* Joins the updates by F with what y holds. Fails on an index out of range. */
static int scatter_F_X_I(const axis *axes, const axis *coordinates, const X_t *updates, const I_t *indices, X_t *y) {
    place at;
    FOR_EACH(at, axes) {
        int32_t offset = at.y;
        if (!follow_I(coordinates, indices + at.b, &offset)) return 1;
        y[offset] = F_X(y[offset], updates[at.a]);
    }
    return 0;
}
