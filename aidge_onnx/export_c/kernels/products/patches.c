/* The taps of a window that fall inside the image. The others lie on padding, which adds nothing to a sum. */
typedef struct {
    int32_t rows, columns;
    int32_t tap;   /* the first of them, counted in the window */
    int32_t pixel; /* where that one lies, counted in the image */
} patch;

/* How many of the taps from `start` on lie before 0. */
static inline int32_t taps_before(int32_t start, int32_t taps, int32_t dilation) {
    const int32_t before = start < 0 ? (dilation - 1 - start) / dilation : 0;
    return before < taps ? before : taps;
}

static inline patch patch_at(const window *g, int32_t out_y, int32_t out_x) {
    const int32_t top = out_y * g->stride_y - g->pad_top, left = out_x * g->stride_x - g->pad_left;
    const int32_t above = taps_before(top, g->kernel_height, g->dilation_y);
    const int32_t before = taps_before(left, g->kernel_width, g->dilation_x);
    const int32_t rows = taps_before(top - g->in_height, g->kernel_height, g->dilation_y) - above;
    const int32_t columns = taps_before(left - g->in_width, g->kernel_width, g->dilation_x) - before;
    patch inside = {0, 0, 0, 0};
    if (rows > 0 && columns > 0) {
        inside.rows = rows;
        inside.columns = columns;
        inside.tap = above * g->kernel_width + before;
        inside.pixel = (top + above * g->dilation_y) * g->in_width + left + before * g->dilation_x;
    }
    return inside;
}

/* Whether both have the same taps. */
static inline int are_alike(patch a, patch b) {
    return a.tap == b.tap && a.rows == b.rows && a.columns == b.columns;
}

/* Where the channels of a tap begin: in the image, from the patch's first pixel on, and in depthwise weights. */
typedef struct {
    int32_t x, w;
} tap_offsets;

/* Returns the end of the list. It holds for all patches that are alike. */
static tap_offsets *list_taps(const window *g, patch inside, tap_offsets *next) {
    for (int32_t row = 0; row < inside.rows; row++) {
        for (int32_t column = 0; column < inside.columns; column++, next++) {
            next->x = (row * g->dilation_y * g->in_width + column * g->dilation_x) * g->in_channels;
            next->w = (inside.tap + row * g->kernel_width + column) * g->in_channels;
        }
    }
    return next;
}
