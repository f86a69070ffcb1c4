/*
 * Starts the ranks of a job on this host, and ensures that no process outlives a stopped job.
 *
 * Ranks stay in the command's process group, so that they can use its terminal. Their parent is a
 * supervisor, which adopts their orphans, and survives if the command is killed.
 */
#include "command.h"
#include "descendants.h"

#include "base/thread.h"
#include "net/handshake.h"
#include "work/print.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* After a rank fails, the others get this long before SIGTERM, and again before SIGKILL. */
#define GRACE_MS 3000
#define EXIT_NOT_FOUND 127
#define POLL_NS 100000000
#define COMMAND_DIED SIGUSR1

typedef struct job {
    pid_t ranks[MGI_MAX_ENDPOINTS]; /* 0 once the rank has ended. */
    int count, running;
    int result;
    uint64_t deadline;
    int next_signal;
    bool has_children;  /* Including adopted orphans. */
    bool is_unkillable; /* The remaining processes cannot be killed. */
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
    char name[32], run[32];
    if (!succeeded(mgi_secret_create(&secret)))
        return false;
    snprintf(name, sizeof(name), "run-%.12s", secret.text);
    snprintf(run, sizeof(run), "%d-%.12s", count, secret.text);
    const bool has_own_token = getenv("MGI_CONTROLLER") || getenv("MGI_TOKEN_FILE");
    const char *given = getenv("MGI_JOB");
    return setenv("MGI_JOB", name, !given || !*given) == 0 && setenv("MGI_RUN_ID", run, 1) == 0 &&
           set_number("MGI_SIZE", count) &&
           (has_own_token ||
            (succeeded(mgi_secret_create(&secret)) && setenv("MGI_TOKEN", secret.text, 0) == 0));
}

/* The program starts when the supervisor closes its end of the pipe `start`. */
static void become_rank(int rank, char **program, pid_t parent, const sigset_t *mask,
                        const int start[2])
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(start[1]);
    const bool may_start = read(start[0], &(char){0}, 1) == 0;
    sigprocmask(SIG_SETMASK, mask, NULL);
    if (!may_start || getppid() != parent || !set_number("MGI_RANK", rank) ||
        (rank && dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) < 0))
        _exit(EXIT_FAILED);
    execvp(program[0], program);
    if (rank == 0)
        print_note("cannot run %s: %s", program[0], strerror(errno));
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
    const int reached = signal_descendants(number);
    for (int rank = 0; reached < 0 && rank < job->count; rank++) {
        if (job->ranks[rank] && kill(job->ranks[rank], number) == 0)
            kill(job->ranks[rank], SIGCONT);
    }
    job->is_unkillable = number == SIGKILL && reached <= 0;
    /* A process may have forked meanwhile, so killing is repeated until none is left. */
    job->deadline = mgi_after_ms(mgi_now(), number == SIGKILL ? 0 : GRACE_MS);
    job->next_signal = SIGKILL;
}

static void await_signal(job_t *job, const sigset_t *watched)
{
    const int number = sigtimedwait(watched, NULL, &(struct timespec){0, POLL_NS});
    if (number > 0 && number != SIGCHLD) {
        fail(job, EXIT_FAILED);
        signal_all(job, number == COMMAND_DIED ? SIGKILL : number);
    } else if (mgi_now() >= job->deadline) {
        signal_all(job, job->next_signal);
    }
}

/* Ctrl-C reaches the ranks before the command forwards it, and is not a rank's failure. */
static void await_interrupt(job_t *job)
{
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    await_signal(job, &interrupt);
}

static void reap(job_t *job)
{
    int status;
    pid_t child;
    while ((child = waitpid(-1, &status, WNOHANG)) > 0) {
        int rank = 0;
        while (rank < job->count && job->ranks[rank] != child)
            rank++;
        if (rank == job->count)
            continue;
        job->ranks[rank] = 0;
        job->running--;
        if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT && job->result == EXIT_DONE)
            await_interrupt(job);
        if (WIFSIGNALED(status) && job->next_signal == SIGTERM)
            print_note("rank %d was ended by signal %d (%s)", rank, WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
        else if (status && job->result == EXIT_DONE && WEXITSTATUS(status) != EXIT_NOT_FOUND)
            print_note("rank %d failed, with exit status %d", rank, WEXITSTATUS(status));
        if (status)
            fail(job,
                 WIFEXITED(status) && WEXITSTATUS(status) == EXIT_USAGE ? EXIT_USAGE : EXIT_FAILED);
    }
    job->has_children = child == 0;
}

static int supervise(const arguments_t *arguments, pid_t command, sigset_t watched,
                     const sigset_t *before)
{
    job_t job = {.deadline = UINT64_MAX, .next_signal = SIGTERM};
    sigaddset(&watched, COMMAND_DIED);
    sigset_t held = watched;
    sigaddset(&held, SIGPIPE);
    sigprocmask(SIG_BLOCK, &held, NULL);
    prctl(PR_SET_NAME, "mgi-supervisor");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, COMMAND_DIED);
    if (getppid() != command)
        return EXIT_FAILED;

    int start[2];
    if (pipe2(start, O_CLOEXEC) != 0) {
        print_note("cannot start the job: %s", strerror(errno));
        return EXIT_FAILED;
    }
    const pid_t parent = getpid();
    while (job.count < (int)arguments->processes && job.result == EXIT_DONE) {
        const pid_t child = fork();
        if (child == 0)
            become_rank(job.count, arguments->rest, parent, before, start);
        if (child > 0) {
            job.ranks[job.count++] = child;
        } else {
            print_note("cannot start rank %d: %s", job.count, strerror(errno));
            fail(&job, EXIT_FAILED);
        }
    }
    /*
     * A new session lets the supervisor survive a kill of the whole process group. A new group in
     * the same session would look like the ranks' shell, and Linux would hang up stopped processes
     * when a rank ends. Programs start only after this, or such a kill could leave their children
     * behind.
     */
    setsid();
    close(start[0]);
    close(start[1]);
    job.running = job.count;
    for (reap(&job);
         job.running || (job.result != EXIT_DONE && job.has_children && !job.is_unkillable);
         reap(&job))
        await_signal(&job, &watched);
    return job.result;
}

static int run(const arguments_t *arguments)
{
    sigset_t watched, before;
    struct sigaction hang_up;
    sigemptyset(&watched);
    for (const int *at = (const int[]){SIGCHLD, SIGINT, SIGTERM, 0}; *at; at++)
        sigaddset(&watched, *at);
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) /* nohup */
        sigaddset(&watched, SIGHUP);
    if (!name_job((int)arguments->processes))
        return EXIT_FAILED;
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &watched, &before);

    const pid_t command = getpid(), supervisor = fork();
    if (supervisor == 0)
        _exit(supervise(arguments, command, watched, &before));
    if (supervisor < 0) {
        print_note("cannot start the job: %s", strerror(errno));
        return EXIT_FAILED;
    }
    int status = 0;
    while (waitpid(supervisor, &status, WNOHANG) == 0) {
        const int number = sigwaitinfo(&watched, NULL);
        if (number > 0 && number != SIGCHLD)
            kill(supervisor, number);
    }
    if (WIFSIGNALED(status))
        print_note("the job's supervisor was ended by signal %d", WTERMSIG(status));
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILED;
}

const command_t command_run = {
    .name = "run",
    .operand = "-n N -- PROGRAM...",
    .summary = "Start several processes on this host as one group.",
    .details =
        "Each gets MGI_JOB, MGI_RANK, MGI_SIZE and a token; rank 0 gets standard input. If one\n"
        "fails, the others have 3 s to end before they are stopped, with all that they started.\n",
    .example = "mgi run -n 4 -- mgi bench exchange",
    .options = OPTION_BIT(OPTION_PROCESSES),
    .required = OPTION_BIT(OPTION_PROCESSES),
    .takes_program = true,
    .run = run,
};
