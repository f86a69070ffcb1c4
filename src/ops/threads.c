/* The threads that run an operator's workers. The calling thread runs the first worker. */
#include "ops/context.h"

#include "base/thread.h"

#include <string.h>

typedef struct thread {
    struct mgi_threads *all;
    mgi_op_worker_t *leader;
    pthread_t handle;
    mgi_status_t status;
    mgi_text_t error;
} thread_t;

typedef struct mgi_threads {
    pthread_mutex_t lock;
    pthread_cond_t started, ended;
    mgi_task_t task; /* NULL tells the threads to stop. */
    void *argument;
    uint64_t generation;
    int count, running;
    thread_t *items;
} threads_t;

static mgi_status_t run_workers(mgi_op_worker_t *leader, mgi_task_t task, void *argument)
{
    MGI_EACH_WORKER (worker, leader->context) {
        if (worker->leader == leader)
            MGI_TRY(task(worker, argument));
    }
    return MGI_OK;
}

static void *serve(void *argument)
{
    thread_t *own = argument;
    threads_t *all = own->all;
    pthread_mutex_lock(&all->lock);
    for (uint64_t seen = 0;; seen++) {
        while (all->generation == seen)
            pthread_cond_wait(&all->started, &all->lock);
        if (!all->task)
            break;
        pthread_mutex_unlock(&all->lock);
        own->status = run_workers(own->leader, all->task, all->argument);
        if (own->status != MGI_OK)
            mgi_error_save(&own->error);
        pthread_mutex_lock(&all->lock);
        if (--all->running == 0)
            pthread_cond_signal(&all->ended);
    }
    pthread_mutex_unlock(&all->lock);
    return NULL;
}

static void announce(threads_t *all, mgi_task_t task, void *argument)
{
    pthread_mutex_lock(&all->lock);
    all->task = task;
    all->argument = argument;
    all->running = all->count;
    all->generation++;
    pthread_cond_broadcast(&all->started);
    pthread_mutex_unlock(&all->lock);
}

void mgi_threads_stop(mgi_context_t *context)
{
    threads_t *all = context->threads;
    if (!all)
        return;
    announce(all, NULL, NULL);
    for (int i = 0; i < all->count; i++)
        pthread_join(all->items[i].handle, NULL);
    pthread_cond_destroy(&all->started);
    pthread_cond_destroy(&all->ended);
    pthread_mutex_destroy(&all->lock);
    context->threads = NULL;
}

static mgi_status_t start(mgi_context_t *context)
{
    threads_t *all = NULL;
    MGI_TRY(mgi_pool_new(&context->pool, all, 1));
    MGI_TRY(mgi_pool_new(&context->pool, all->items, (size_t)context->count));
    pthread_mutex_init(&all->lock, NULL);
    pthread_cond_init(&all->started, NULL);
    mgi_cond_init(&all->ended);
    context->threads = all;
    MGI_EACH_WORKER (worker, context) {
        if (worker->leader != worker || worker->index == 0)
            continue;
        thread_t *thread = &all->items[all->count];
        thread->all = all;
        thread->leader = worker;
        const mgi_status_t status = mgi_thread_start(&thread->handle, "mgi-worker", serve, thread);
        if (status != MGI_OK) {
            mgi_threads_stop(context);
            return status;
        }
        all->count++;
    }
    return MGI_OK;
}

mgi_status_t mgi_parallel(mgi_context_t *context, mgi_task_t task, void *argument)
{
    if (!context->threads)
        MGI_TRY(start(context));
    threads_t *all = context->threads;
    announce(all, task, argument);
    mgi_status_t status = run_workers(context->workers, task, argument);
    pthread_mutex_lock(&all->lock);
    while (all->running) {
        mgi_cancel_wait(&all->ended, &all->lock, UINT64_MAX);
        if (status == MGI_OK) /* This sets the cancel flag, which the other threads see. */
            status = mgi_cancel_check_under(&all->lock);
    }
    pthread_mutex_unlock(&all->lock);
    for (const thread_t *it = all->items; it < all->items + all->count; it++) {
        if (mgi_status_severity(it->status) > mgi_status_severity(status))
            status = mgi_fail(it->status, "%s", it->error.data);
    }
    return status;
}
