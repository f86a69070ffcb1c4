/* One suite for every device and transport. */
#include "harness.h"

#include "device/gpu.h"
#include "transport/ucx.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    static const char *const names[] = {[ON_CPU] = "cpu", [ON_GPU] = "cuda", [ON_BOTH] = "mixed"};
    while (placement <= ON_BOTH && (argc < 2 || strcmp(argv[1], names[placement]) != 0))
        placement++;
    if (placement > ON_BOTH) {
        fputs("usage: suite cpu|cuda|mixed [--light] [--paths-only] [--over TRANSPORT]\n"
              "             [--processes] [--copy-engine] [PATTERN]\n",
              stderr);
        return 2;
    }
    bool runs_all = true, has_processes = false;
    for (int i = 2; i < argc; i++) {
        if (strcmp(argv[i], "--light") == 0)
            light = true;
        else if (strcmp(argv[i], "--paths-only") == 0)
            runs_all = false;
        else if (strcmp(argv[i], "--processes") == 0)
            has_processes = true;
        else if (strcmp(argv[i], "--over") == 0 && i + 1 < argc)
            over = argv[++i];
        else if (strcmp(argv[i], "--copy-engine") == 0)
            setenv("MGI_COPY_ENGINE", "on", 1);
        else
            cmocka_set_test_filter(argv[i]);
    }
    const char *copy_engine = getenv("MGI_COPY_ENGINE");
    copies = placement != ON_CPU && copy_engine && strcmp(copy_engine, "on") == 0;
    const bool is_over_ipc = over && strcmp(over, "ipc") == 0;
    if (over)
        setenv("MGI_TRANSPORTS", is_over_ipc ? "ipc,shm" : over, 1);
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    harness_prepare();
    if (over && (has_processes || is_over_ipc))
        processes_start();

    const mgi_gpu_ops_t *gpus;
    if (placement != ON_CPU && mgi_gpu_open(&gpus) != MGI_OK) {
        printf("skipped: %s\n", mgi_last_error());
        return EXIT_SKIPPED;
    }
    if (over && strcmp(over, "ucx") == 0 && mgi_ucx_probe() != MGI_OK) {
        printf("skipped: %s\n", mgi_last_error());
        return EXIT_SKIPPED;
    }
#ifdef __SANITIZE_THREAD__
    if (over && strcmp(over, "shm") == 0) {
        puts("skipped: TSan cannot follow signals from one mapping of shared memory to another");
        return EXIT_SKIPPED;
    }
#endif

    int failed = !over || is_over_ipc || strcmp(over, "shm") == 0 ? run_path_tests() : 0;
    if (runs_all)
        failed += run_delivery_tests() + run_failure_tests() + run_reuse_tests();
#if MGI_HAVE_CUDA
    if (runs_all && placement == ON_GPU && !over)
        failed += run_launch_tests();
#endif
    return failed + processes_end() != 0;
}
