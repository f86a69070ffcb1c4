/* Time and threads. Instants are nanoseconds on the monotonic clock. */
#ifndef MGI_BASE_THREAD_H
#define MGI_BASE_THREAD_H

#include <mgi/mgi.h>

#include <pthread.h>

#define MGI_NS_PER_MS UINT64_C(1000000)

uint64_t mgi_now(void);

/* Saturates, so that MGI_FOREVER never expires. */
uint64_t mgi_after_ms(uint64_t instant, uint64_t ms);

/* Rounds up, and returns 0 once the instant has passed. */
uint64_t mgi_ms_until(uint64_t instant);

void mgi_sleep(uint64_t ns);

/* Makes a condition variable for mgi_cond_wait_until(). */
void mgi_cond_init(pthread_cond_t *cond);
void mgi_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t instant);

/* The thread blocks asynchronous signals, which belong to the application. */
mgi_status_t mgi_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                              void *argument);

/* Asks the scheduler to run this thread, which works in short bursts, as soon as it wakes. */
void mgi_thread_shorten_slice(void);

#endif
