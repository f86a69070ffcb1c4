#include "processes.h"

#include "../support/check.h"

#include "base/status.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct call {
    rank_function_t *function;
    void *shared; /* The context, unless that is `copied`. */
    max_align_t copied[32];
    char variables[2048]; /* Names and values in turns, each ended by a NUL. */
    mgi_status_t status;
    char error[1024];
} call_t;

typedef struct process {
    pid_t pid;
    int socket;
    pthread_mutex_t lock;
} process_t;

bool as_processes;
int own_rank;

static process_t processes[SUITE_RANKS];

void *map_shared(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(memory != MAP_FAILED);
    return memory;
}

static bool read_variables(call_t *call)
{
    size_t used = 0;
    for (char **variable = environ; *variable; variable++) {
        const size_t bytes = strlen(*variable) + 1;
        if (strncmp(*variable, "MGI_", 4) != 0)
            continue;
        if (used + bytes >= sizeof(call->variables))
            return false;
        memcpy(call->variables + used, *variable, bytes);
        call->variables[used + strcspn(*variable, "=")] = '\0';
        used += bytes;
    }
    return true;
}

static const char *next_text(const char *text)
{
    return text + strlen(text) + 1;
}

static void adopt_variables(const call_t *call)
{
    call_t own = {0};
    assert_true(read_variables(&own));
    if (memcmp(own.variables, call->variables, sizeof(own.variables)) == 0)
        return;
    for (const char *name = own.variables; *name; name = next_text(next_text(name)))
        unsetenv(name);
    for (const char *name = call->variables; *name; name = next_text(next_text(name)))
        setenv(name, next_text(name), 1);
}

static bool send_call(int socket, const call_t *call)
{
    return TEMP_FAILURE_RETRY(send(socket, call, sizeof(*call), MSG_NOSIGNAL)) == sizeof(*call);
}

static bool receive_call(int socket, call_t *call)
{
    return TEMP_FAILURE_RETRY(recv(socket, call, sizeof(*call), 0)) == sizeof(*call);
}

/* An assertion that fails here ends the process, and with it every later call. */
static void serve(int socket)
{
    call_t call;
    while (receive_call(socket, &call)) {
        adopt_variables(&call);
        call.status = call.function(own_rank, call.shared ? call.shared : call.copied);
        snprintf(call.error, sizeof(call.error), "%s", mgi_last_error());
        if (!send_call(socket, &call))
            break;
    }
}

void processes_start(void)
{
    as_processes = true;
    for (int rank = 1; rank < SUITE_RANKS; rank++) {
        int ends[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
        processes[rank] = (process_t){fork(), ends[0], PTHREAD_MUTEX_INITIALIZER};
        assert_true(processes[rank].pid >= 0);
        if (processes[rank].pid == 0) {
            own_rank = rank;
            for (int earlier = 1; earlier <= rank; earlier++)
                close(processes[earlier].socket);
            /* Outside a test, cmocka would otherwise exit without the assertion's text. */
            setenv("CMOCKA_TEST_ABORT", "1", 1);
            serve(ends[1]);
            exit(0);
        }
        close(ends[1]);
    }
}

int processes_end(void)
{
    int failed = 0;
    for (int rank = 1; as_processes && rank < SUITE_RANKS; rank++) {
        int status = -1;
        close(processes[rank].socket);
        waitpid(processes[rank].pid, &status, 0);
        if (status != 0)
            print_error("the process of rank %d ended with the status %#x\n", rank, status);
        failed += status != 0;
    }
    return failed;
}

mgi_status_t on_rank(int rank, rank_function_t *function, void *context, size_t bytes)
{
    if (!as_processes || rank == 0)
        return function(rank, context);

    call_t call = {function, .shared = bytes ? NULL : context};
    if (bytes > sizeof(call.copied) || !read_variables(&call))
        return mgi_fail(MGI_ERR_INVALID, "a call's context or variables do not fit in call_t");
    memcpy(call.copied, context, bytes);
    process_t *process = &processes[rank];
    pthread_mutex_lock(&process->lock);
    const bool has_answer =
        send_call(process->socket, &call) && receive_call(process->socket, &call);
    pthread_mutex_unlock(&process->lock);
    if (!has_answer)
        return mgi_fail(MGI_ERR_SYSTEM, "the process of rank %d has ended", rank);
    memcpy(context, call.copied, bytes);
    return call.status < 0 ? mgi_fail(call.status, "%s", call.error) : call.status;
}
