static X_t same_X(X_t x) { return x; }

static float add_f32(float a, float b) { return a + b; }

static float sub_f32(float a, float b) { return a - b; }

static float mul_f32(float a, float b) { return a * b; }

static float div_f32(float a, float b) { return a / b; }

static float pow_f32(float a, float b) { return powf(a, b); }

static float fmod_f32(float a, float b) { return fmodf(a, b); }

/* With the sign of the divisor. */
static float mod_f32(float a, float b) {
    const float rest = fmodf(a, b);
    return rest == 0 ? copysignf(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static float muladd_f32(float x, float factor, float term) { return x * factor + term; }

static float neg_f32(float x) { return -x; }

static float abs_f32(float x) { return fabsf(x); }

/* Integers wrap around, which C defines only for unsigned ones. */
static X_t add_X(X_t a, X_t b) { return (X_t)((uint64_t)a + (uint64_t)b); }

static X_t sub_X(X_t a, X_t b) { return (X_t)((uint64_t)a - (uint64_t)b); }

static X_t mul_X(X_t a, X_t b) { return (X_t)((uint64_t)a * (uint64_t)b); }

static X_t neg_X(X_t x) { return sub_X(0, x); }

static X_t abs_X(X_t x) { return x > 0 ? x : neg_X(x); }

static int64_t div_s64(int64_t a, int64_t b) { return b == -1 ? neg_s64(a) : a / b; }

static int64_t fmod_s64(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

/* With the sign of the divisor. */
static int64_t mod_s64(int64_t a, int64_t b) {
    const int64_t rest = fmod_s64(a, b);
    return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static X_t square_X(X_t x) { return mul_X(x, x); }

static X_t sign_X(X_t x) { return x > 0 ? 1 : x < 0 ? -1 : x; }

static float max_f32(float a, float b) { return a > b || isnan(a) ? a : b; }

static float min_f32(float a, float b) { return a < b || isnan(a) ? a : b; }

static X_t max_X(X_t a, X_t b) { return a > b ? a : b; }

static X_t min_X(X_t a, X_t b) { return a < b ? a : b; }

static uint8_t equal_X(X_t a, X_t b) { return a == b; }

static uint8_t unequal_X(X_t a, X_t b) { return a != b; }

static uint8_t less_X(X_t a, X_t b) { return a < b; }

static uint8_t atmost_X(X_t a, X_t b) { return a <= b; }

static X_t and_X(X_t a, X_t b) { return a & b; }

static X_t or_X(X_t a, X_t b) { return a | b; }

static X_t xor_X(X_t a, X_t b) { return a ^ b; }

static uint8_t not_bool(uint8_t x) { return !x; }

static X_t not_X(X_t x) { return (X_t)~x; }

static X_t relu_X(X_t x) { return x < 0 ? 0 : x; }

static X_t leaky_X(X_t x, X_t slope) { return x < 0 ? x * slope : x; }

/* NaN stays NaN. */
static X_t clip_X(X_t x, X_t low, X_t high) {
    const X_t raised = x < low ? low : x;
    return raised > high ? high : raised;
}

static float threshold_f32(float x, float alpha) { return x > alpha ? x : 0; }

static float shrink_f32(float x, float lambda, float bias) { return x < -lambda ? x + bias : x > lambda ? x - bias : 0; }

static float elu_f32(float x, float alpha) { return x < 0 ? alpha * expm1f(x) : x; }

static float selu_f32(float x, float alpha, float gamma) { return gamma * elu_f32(x, alpha); }

static float celu_f32(float x, float alpha) { return x < 0 ? alpha * expm1f(x / alpha) : x; }

static float sigmoid_f32(float x) { return 1 / (1 + expf(-x)); }

static float hardsigmoid_f32(float x, float alpha, float beta) { return clip_f32(alpha * x + beta, 0, 1); }

static float swish_f32(float x, float alpha) { return x / (1 + expf(-alpha * x)); }

static float hardswish_f32(float x) { return x * hardsigmoid_f32(x, 1.0f / 6, 0.5f); }

static float softplus_f32(float x) { return relu_f32(x) + log1pf(expf(-fabsf(x))); }

static float softsign_f32(float x) { return x / (1 + fabsf(x)); }

static float mish_f32(float x) { return x * tanhf(softplus_f32(x)); }

static float gelu_f32(float x) { return 0.5f * x * (1 + erff(x * 0.70710678f)); }

static float gelutanh_f32(float x) { return 0.5f * x * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x))); }

static float reciprocal_f32(float x) { return 1 / x; }

static float round_f32(float x) { return rintf(x); }

static float ceil_f32(float x) { return ceilf(x); }

static float floor_f32(float x) { return floorf(x); }

static float sqrt_f32(float x) { return sqrtf(x); }

static float exp_f32(float x) { return expf(x); }

static float expm1_f32(float x) { return expm1f(x); }

static float log_f32(float x) { return logf(x); }

static float log1p_f32(float x) { return log1pf(x); }

static float erf_f32(float x) { return erff(x); }

static float sin_f32(float x) { return sinf(x); }

static float cos_f32(float x) { return cosf(x); }

static float tan_f32(float x) { return tanf(x); }

static float asin_f32(float x) { return asinf(x); }

static float acos_f32(float x) { return acosf(x); }

static float atan_f32(float x) { return atanf(x); }

static float sinh_f32(float x) { return sinhf(x); }

static float cosh_f32(float x) { return coshf(x); }

static float tanh_f32(float x) { return tanhf(x); }

static float asinh_f32(float x) { return asinhf(x); }

static float acosh_f32(float x) { return acoshf(x); }

static float atanh_f32(float x) { return atanhf(x); }

static float share_f32(float x, float norm) { return norm == 0 ? 0 : x / norm; }
