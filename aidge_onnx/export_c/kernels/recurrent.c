/* `kind` is its place in the switch below. Its input is first clipped to `limit` either way. */
typedef struct {
    int32_t kind;
    float alpha, beta, limit;
} activation;

static float activate(const activation *f, float x) {
    x = clip_f32(x, -f->limit, f->limit);
    switch (f->kind) {
    case 0: return sigmoid_f32(x);
    case 1: return tanhf(x);
    case 2: return relu_f32(x);
    case 3: return softsign_f32(x);
    case 4: return softplus_f32(x);
    case 5: return leaky_f32(x, f->alpha);
    case 6: return x < f->alpha ? 0 : x;
    case 7: return elu_f32(x, f->alpha);
    case 8: return f->alpha * x + f->beta;
    case 9: return f->alpha * tanhf(f->beta * x);
    default: return hardsigmoid_f32(x, f->alpha, f->beta);
    }
}

/* One direction of a recurrent layer. Its weights are [gate][hidden][inputs] and [gate][hidden][hidden], and its bias
   has the first's gates and then the second's. */
typedef struct {
    int32_t steps, batch, inputs, hidden, gates, backwards;
    int32_t x_step, x_batch, y_step, y_batch, state_batch; /* strides */
    int32_t variant; /* input_forget of an LSTM, linear_before_reset of a GRU */
    activation f, g, h;
} recurrent_params;

/* Adds a matrix times a vector, and a bias, to the sums. */
static void add_products(int32_t rows, int32_t depth, const float *w, const float *bias, const float *x, float *sums) {
    for (int32_t i = 0; i < rows; i++, w += depth) {
        float sum = 0;
        for (int32_t k = 0; k < depth; k++) sum += w[k] * x[k];
        sums[i] += sum + bias[i];
    }
}

/* A cell gets the input's share of each gate in `sums`, and updates the states. */
static void rnn_cell(
    const recurrent_params *p, const float *r, const float *bias, const float *peepholes, float *sums, float *h, float *c
) {
    (void)peepholes, (void)c;
    add_products(p->hidden, p->hidden, r, bias, h, sums);
    for (int32_t i = 0; i < p->hidden; i++) h[i] = activate(&p->f, sums[i]);
}

/* A cell gets the input's share of each gate in `sums`, which has room for one gate more, and updates the states. */
static void gru_cell(
    const recurrent_params *p, const float *r, const float *bias, const float *peepholes, float *sums, float *h, float *c
) {
    const int32_t n = p->hidden;
    float *update = sums, *reset = sums + n, *candidate = sums + 2 * n, *recalled = sums + 3 * n;
    (void)peepholes, (void)c;
    add_products(2 * n, n, r, bias, h, sums);
    for (int32_t i = 0; i < 2 * n; i++) sums[i] = activate(&p->f, sums[i]);
    for (int32_t i = 0; i < n; i++) recalled[i] = p->variant ? 0 : reset[i] * h[i];
    if (p->variant) {
        add_products(n, n, r + 2 * n * n, bias + 2 * n, h, recalled);
        for (int32_t i = 0; i < n; i++) candidate[i] += reset[i] * recalled[i];
    } else {
        add_products(n, n, r + 2 * n * n, bias + 2 * n, recalled, candidate);
    }
    for (int32_t i = 0; i < n; i++) h[i] = (1 - update[i]) * activate(&p->g, candidate[i]) + update[i] * h[i];
}

/* A cell gets the input's share of each gate in `sums`, and updates the states. There may be no peepholes. */
static void lstm_cell(
    const recurrent_params *p, const float *r, const float *bias, const float *peepholes, float *sums, float *h, float *c
) {
    const int32_t n = p->hidden;
    add_products(4 * n, n, r, bias, h, sums);
    for (int32_t i = 0; i < n; i++) {
        const float admit = activate(&p->f, sums[i] + (peepholes ? peepholes[i] * c[i] : 0));
        const float keep = activate(&p->f, sums[2 * n + i] + (peepholes ? peepholes[2 * n + i] * c[i] : 0));
        c[i] = (p->variant ? 1 - admit : keep) * c[i] + admit * activate(&p->g, sums[3 * n + i]);
        h[i] = activate(&p->f, sums[n + i] + (peepholes ? peepholes[n + i] * c[i] : 0)) * activate(&p->h, c[i]);
    }
}

/* Runs the cell F over each sequence. The states h and c hold the first values, and then the last. `lengths`, c and y
   may be missing. Fails on a length out of range. */
static int recurrent_F(
    const recurrent_params *p, const float *w, const float *r, const float *bias, const float *peepholes,
    const int32_t *lengths, const float *x, float *h, float *c, float *y, void *scratch
) {
    const int32_t rows = p->gates * p->hidden;
    const size_t state_bytes = (size_t)p->hidden * sizeof(float);
    float *sums = scratch;
    for (int32_t s = 0; s < p->batch; s++) {
        const int32_t length = lengths ? lengths[s] : p->steps;
        float *own_h = h + s * p->state_batch, *own_c = c ? c + s * p->state_batch : c;
        if (length < 0 || length > p->steps) return 1;
        for (int32_t step = 0; step < length; step++) {
            const int32_t t = p->backwards ? length - 1 - step : step;
            memset(sums, 0, (size_t)p->gates * state_bytes);
            add_products(rows, p->inputs, w, bias, x + t * p->x_step + s * p->x_batch, sums);
            F_cell(p, r, bias + rows, peepholes, sums, own_h, own_c);
            if (y) memcpy(y + t * p->y_step + s * p->y_batch, own_h, state_bytes);
        }
        for (int32_t t = length; y && t < p->steps; t++) memset(y + t * p->y_step + s * p->y_batch, 0, state_bytes);
        if (length == 0) memset(own_h, 0, state_bytes);
        if (length == 0 && c) memset(own_c, 0, state_bytes);
    }
    return 0;
}
