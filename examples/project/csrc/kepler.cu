// Solves Kepler's equation, E = M + e sin E, for many orbits at once.

constexpr int STEPS = 40;
constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS)
kepler(const float* mean, const float* eccentricity, float* out, long count) {
    long i = blockIdx.x * long{THREADS} + threadIdx.x;
    if (i >= count) return;
    float m = mean[i], e = eccentricity[i], anomaly = m;
#pragma unroll
    for (int step = 0; step < STEPS; ++step) anomaly = m + e * __sinf(anomaly);
    out[i] = anomaly;
}

extern "C" int launch_kepler(
    const float* mean, const float* eccentricity, float* out, long count, cudaStream_t stream) {
    kepler<<<(count + THREADS - 1) / THREADS, THREADS, 0, stream>>>(mean, eccentricity, out, count);
    return cudaGetLastError();
}
