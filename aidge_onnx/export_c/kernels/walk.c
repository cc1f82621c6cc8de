/* One axis of a loop over tensors: its size, and the steps along it in the result y and in the operands a, b and c.
   A list of axes begins with the innermost, and ends with one of size 0. */
typedef struct {
    int32_t size, y, a, b, c;
} axis;

typedef struct {
    int32_t y, a, b, c;
} place;

/* Finds where the element of this number lies in each tensor. Returns 0 if there are not that many. */
static int locate(const axis *axes, int32_t number, place *at) {
    at->y = at->a = at->b = at->c = 0;
    for (; axes->size; axes++) {
        const int32_t index = number % axes->size;
        number /= axes->size;
        at->y += index * axes->y;
        at->a += index * axes->a;
        at->b += index * axes->b;
        at->c += index * axes->c;
    }
    return number == 0;
}

/* Repeats the next statement for each element, with its offsets in `at`. */
#define FOR_EACH(at, axes) \
    for (int32_t at##_row = 0; locate((axes) + 1, at##_row, &at); at##_row++) \
        for (int32_t at##_left = (axes)->size; at##_left > 0; \
             at##_left--, at.y += (axes)->y, at.a += (axes)->a, at.b += (axes)->b, at.c += (axes)->c)

/* A window that slides over images [batch][height][width][channel]. */
typedef struct {
    int32_t batch, in_height, in_width, in_channels, out_height, out_width, out_channels;
    int32_t kernel_height, kernel_width, stride_y, stride_x, dilation_y, dilation_x, pad_top, pad_left;
} window;

typedef struct {
    int32_t image, row, column;
} pixel;

/* Finds the first tap of the window that gives the result's pixel of this number. Returns 0 after the last. */
static int locate_window(const window *g, int32_t number, pixel *corner) {
    corner->column = number % g->out_width * g->stride_x - g->pad_left;
    corner->row = number / g->out_width % g->out_height * g->stride_y - g->pad_top;
    corner->image = number / g->out_width / g->out_height;
    return corner->image < g->batch;
}

/* The offset of a pixel of the input, or -1 if it lies in the padding. */
static int32_t pixel_offset(const window *g, int32_t image, int32_t row, int32_t column) {
    if (row < 0 || row >= g->in_height || column < 0 || column >= g->in_width) return -1;
    return ((image * g->in_height + row) * g->in_width + column) * g->in_channels;
}

/* The offset of the pixel that a tap meets, or -1. */
static int32_t tap_offset(const window *g, const pixel *corner, int32_t ky, int32_t kx) {
    return pixel_offset(g, corner->image, corner->row + ky * g->dilation_y, corner->column + kx * g->dilation_x);
}
