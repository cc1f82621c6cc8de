static void copy_X(const axis *axes, const X_t *x, X_t *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = x[at.a];
}

static void unary_F_X(const axis *axes, const X_t *x, X_t *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = F_X(x[at.a]);
}

static void binary_F_X(const axis *axes, const X_t *a, const X_t *b, X_t *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = F_X(a[at.a], b[at.b]);
}

static void ternary_F_X(const axis *axes, const X_t *a, const X_t *b, const X_t *c, X_t *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = F_X(a[at.a], b[at.b], c[at.c]);
}

static void compare_F_X(const axis *axes, const X_t *a, const X_t *b, uint8_t *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = F_X(a[at.a], b[at.b]);
}

static void where_X(const axis *axes, const uint8_t *condition, const X_t *b, const X_t *c, X_t *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = condition[at.a] ? b[at.b] : c[at.c];
}

/* Fails on a divisor of 0. */
static int divide_F_X(const axis *axes, const X_t *a, const X_t *b, X_t *y) {
    place at;
    FOR_EACH(at, axes) {
        if (b[at.b] == 0) return 1;
        y[at.y] = (X_t)F_s64(a[at.a], b[at.b]);
    }
    return 0;
}
