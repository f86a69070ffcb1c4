/* Starts the ranks of a job on this host, and sees that none outlives the job. */
#include "command.h"

#include "base/thread.h"
#include "net/handshake.h"
#include "work/say.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* After one rank fails, the others get this long to say why they did; then as long to end. */
#define GRACE_MS 3000
#define EXIT_NOT_FOUND 127

typedef struct job {
    pid_t ranks[MGI_MAX_ENDPOINTS]; /* 0 once it has ended. */
    int count, running;
    int result;
    uint64_t deadline;
    int next_signal;
} job_t;

static bool set_number(const char *name, int value)
{
    char text[16];
    snprintf(text, sizeof(text), "%d", value);
    return setenv(name, text, 1) == 0;
}

static bool name_job(int count)
{
    mgi_secret_t secret;
    char name[32];
    if (!succeeded(mgi_secret_create(&secret)))
        return false;
    snprintf(name, sizeof(name), "run-%.12s", secret.text);
    const bool has_own_token = getenv("MGI_CONTROLLER") || getenv("MGI_TOKEN_FILE");
    return setenv("MGI_JOB", name, 0) == 0 && set_number("MGI_SIZE", count) &&
           (has_own_token ||
            (succeeded(mgi_secret_create(&secret)) && setenv("MGI_TOKEN", secret.text, 0) == 0));
}

static void become_rank(int rank, char **program, pid_t parent, const sigset_t *mask)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, mask, NULL);
    if (getppid() != parent || !set_number("MGI_RANK", rank) ||
        (rank && dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) < 0))
        _exit(EXIT_FAILED);
    execvp(program[0], program);
    if (rank == 0)
        say("cannot run %s: %s", program[0], strerror(errno));
    _exit(EXIT_NOT_FOUND);
}

static void fail(job_t *job, int result)
{
    if (job->result != EXIT_DONE)
        return;
    job->result = result;
    job->deadline = mgi_after_ms(mgi_now(), GRACE_MS);
}

static void signal_all(job_t *job, int number)
{
    for (int rank = 0; rank < job->count; rank++) {
        if (job->ranks[rank] && kill(job->ranks[rank], number) == 0)
            kill(job->ranks[rank], SIGCONT);
    }
    job->deadline = mgi_after_ms(mgi_now(), GRACE_MS);
    job->next_signal = SIGKILL;
}

static void reap(job_t *job)
{
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        int rank = 0;
        while (rank < job->count && job->ranks[rank] != child)
            rank++;
        if (rank == job->count)
            continue;
        job->ranks[rank] = 0;
        job->running--;
        if (WIFSIGNALED(status) && job->next_signal == SIGTERM)
            say("rank %d was ended by signal %d (%s)", rank, WTERMSIG(status),
                strsignal(WTERMSIG(status)));
        else if (status && job->result == EXIT_DONE && WEXITSTATUS(status) != EXIT_NOT_FOUND)
            say("rank %d failed, with exit status %d", rank, WEXITSTATUS(status));
        if (status)
            fail(job,
                 WIFEXITED(status) && WEXITSTATUS(status) == EXIT_USAGE ? EXIT_USAGE : EXIT_FAILED);
    }
}

static int run(const arguments_t *arguments)
{
    job_t job = {.deadline = UINT64_MAX, .next_signal = SIGTERM};
    sigset_t watched, before;
    sigemptyset(&watched);
    for (const int *at = (const int[]){SIGCHLD, SIGINT, SIGTERM, SIGHUP, 0}; *at; at++)
        sigaddset(&watched, *at);
    if (!name_job((int)arguments->processes))
        return EXIT_FAILED;
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &watched, &before);

    const pid_t parent = getpid();
    while (job.count < (int)arguments->processes && job.result == EXIT_DONE) {
        const pid_t child = fork();
        if (child == 0)
            become_rank(job.count, arguments->rest, parent, &before);
        if (child > 0) {
            job.ranks[job.count++] = child;
        } else {
            say("cannot start rank %d: %s", job.count, strerror(errno));
            fail(&job, EXIT_FAILED);
        }
    }
    for (job.running = job.count; job.running; reap(&job)) {
        const int number = sigtimedwait(&watched, NULL, &(struct timespec){0, 100000000});
        if (number > 0 && number != SIGCHLD) {
            fail(&job, EXIT_FAILED);
            signal_all(&job, number);
        } else if (mgi_now() >= job.deadline) {
            signal_all(&job, job.next_signal);
        }
    }
    return job.result;
}

const command_t command_run = {
    .name = "run",
    .operand = "-n N -- PROGRAM...",
    .summary = "Start several processes on this host as one group.",
    .details =
        "Each gets MGI_JOB, MGI_RANK, MGI_SIZE and a token; rank 0 gets standard input. If one\n"
        "fails, the others have 3 s to end before they are stopped.\n",
    .example = "mgi run -n 4 -- mgi bench exchange",
    .options = OPTION_BIT(OPTION_PROCESSES),
    .required = OPTION_BIT(OPTION_PROCESSES),
    .takes_program = true,
    .run = run,
};
