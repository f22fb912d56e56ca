/* Says which builds of the kernels this computer can run. The processor is asked directly, because
 * __builtin_cpu_supports relies on a constructor that does not run in every Windows library. */
#if defined(__x86_64__) && defined(PKPRED_WIDE_BUILDS)
#include <cpuid.h>

#define AVX_REGISTERS 0x06u    /* XMM and YMM */
#define AVX512_REGISTERS 0xE6u /* those, the masks and ZMM */

static int has_all(unsigned flags, unsigned wanted) { return (flags & wanted) == wanted; }

/* The registers that the operating system keeps when it switches threads. No others are safe to use. */
static unsigned kept_registers(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
#ifdef __APPLE__
    return low | AVX512_REGISTERS; /* macOS starts to keep these when a thread first uses them */
#else
    return low;
#endif
}

/* Returns 2 with AVX-512, 1 with AVX2 and FMA, and otherwise 0. */
static int fastest_build(void) {
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
    unsigned registers = kept_registers(); /* xgetbv would fault without OSXSAVE */
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return 0;
    if (!has_all(ebx, bit_AVX2) || !has_all(registers, AVX_REGISTERS)) return 0;
    return has_all(ebx, bit_AVX512F | bit_AVX512DQ) && has_all(registers, AVX512_REGISTERS) ? 2 : 1;
}
#else
/* setup.py makes only the baseline build here. */
static int fastest_build(void) { return 0; }
#endif
