/*
 * Three endpoints, each of which sends to the one before it by way of the one after it. Rings have
 * one slot, and each endpoint is one worker that both sends and receives, at any pace.
 *
 * Each name in capitals that an #ifdef asks for is a fault, which Spin must find.
 */
#define ENDPOINTS 3
#define BATCHES 3
#define AFTER(endpoint) (((endpoint) + 1) % ENDPOINTS)
#define BEFORE(endpoint) (((endpoint) + ENDPOINTS - 1) % ENDPOINTS)

/* By source. A slot holds its batch's number, from 1. */
byte at_relay[ENDPOINTS], at_destination[ENDPOINTS], credit[ENDPOINTS], ends[ENDPOINTS];

#ifdef HOPS_SHARE_A_RING
/* By the endpoint that writes it: one buffer for a link, with credit from hop to hop. */
bool is_taken[ENDPOINTS];
#define IS_FREE(writer) !is_taken[writer]
#define MARK(writer, value) is_taken[writer] = value
#else
#define IS_FREE(writer) true
#define MARK(writer, value) skip
#endif

#ifdef SENDS_BEFORE_RECEIVING
#define LISTENS (sent == BATCHES)
#else
#define LISTENS true
#endif

active [ENDPOINTS] proctype worker()
{
    byte sent, received;
    byte source = AFTER(_pid);
    do
    :: atomic { sent < BATCHES && credit[_pid] == sent && IS_FREE(_pid) -> MARK(_pid, true) }
        sent++;
        at_relay[_pid] = sent
    :: sent == BATCHES && !ends[_pid] -> ends[_pid] = sent
    :: LISTENS && at_destination[source] != received ->
        received++;
        assert(at_destination[source] == received);
        MARK(BEFORE(_pid), false);
        credit[source] = received
    :: ends[_pid] && ends[source] && ends[source] == received -> break
    od;
    assert(received == BATCHES)
}

active [ENDPOINTS] proctype relay()
{
    byte relayed;
    byte source = _pid - ENDPOINTS;
end:
    do
    :: atomic {
            at_relay[source] != relayed && IS_FREE(AFTER(source)) ->
            MARK(AFTER(source), true);
            relayed = at_relay[source]
        }
        at_destination[source] = relayed;
        MARK(source, false)
    od
}
