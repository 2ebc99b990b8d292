// The body of a graph's WHILE node: it spins for 20 us, and ends the loop on its last turn.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

extern "C" __global__ void turn(unsigned long long handle, int* count, long long turns) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < 20000);
  *count = (*count + 1) % turns;
  cudaGraphSetConditional(handle, *count != 0);
}
