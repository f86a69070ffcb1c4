/*
 * One ring with its credit and end of stream, as in include/mgi/detail/{outbox,inbox,relay}.h.
 *
 * RELAYS relays lie between the two ends. Transfers follow each other with nothing cleared, any but
 * the last may be cancelled at any moment, and each end starts the next when it likes. Every access
 * to shared memory is a step of its own, in program order; the code gets that order from fences.
 *
 * Each name in capitals that an #ifdef asks for is a fault, which Spin must find.
 */
#define SLOTS 2
#define MAX_BATCHES 3
#define TRANSFERS 2

#define STAMP(transfer, count) ((transfer) * 8 + (count))
#define IS_OF(stamp, transfer) ((stamp) / 8 == (transfer))
#define AT(stop, slot) ((stop) * SLOTS + (slot))

byte payloads[(RELAYS + 1) * SLOTS], stamps[(RELAYS + 1) * SLOTS], relayed[(RELAYS + 1) * SLOTS];
byte credit, end_batches, end_rows;
bool is_cancelled[TRANSFERS + 1];

/* Known to the checks alone. */
byte batches_meant[TRANSFERS + 1];

#ifdef CREDIT_OFF_BY_ONE
#define HAS_ROOM (IS_OF(credit, transfer) && sequence - credit % 8 <= SLOTS)
#else
#define HAS_ROOM (IS_OF(credit, transfer) && sequence - credit % 8 < SLOTS)
#endif

#ifdef ENDS_BEFORE_JOIN
#define MAY_END true
#else
#define MAY_END IS_OF(credit, transfer)
#endif

#ifdef IGNORES_CANCEL
#define GIVES_UP false
#else
#define GIVES_UP is_cancelled[transfer]
#endif

active proctype sender()
{
    byte transfer, sequence, count;
    for (transfer : 1 .. TRANSFERS) {
        atomic {
            select (count : 0 .. MAX_BATCHES);
            batches_meant[transfer] = count;
            sequence = 0
        }
        do
        :: sequence < count && HAS_ROOM ->
#ifdef STAMPS_BEFORE_WRITING
            stamps[sequence % SLOTS] = STAMP(transfer, sequence);
#endif
            payloads[sequence % SLOTS] = STAMP(transfer, sequence);
            stamps[sequence % SLOTS] = STAMP(transfer, sequence);
            sequence++
        :: sequence == count && MAY_END ->
            end_rows = STAMP(transfer, sequence);
            end_batches = STAMP(transfer, sequence);
            break
        :: GIVES_UP -> break
        od
    }
}

#ifdef END_HAS_NO_COUNT
#define IS_END(word) IS_OF(word, transfer)
#else
#define IS_END(word) (word == STAMP(transfer, sequence))
#endif
#define NEXT AT(RELAYS, sequence % SLOTS)

active proctype receiver()
{
    byte transfer, sequence, seen_batches, seen_rows;
    for (transfer : 1 .. TRANSFERS) {
        sequence = 0;
        credit = STAMP(transfer, 0);
        do
        :: stamps[NEXT] == STAMP(transfer, sequence) || IS_END(end_batches) ->
            /* These two loads travel together, so the later may be served first. */
            seen_rows = end_rows;
            seen_batches = end_batches;
            if
            :: stamps[NEXT] == STAMP(transfer, sequence) ->
#ifdef RETURNS_BEFORE_READING
                credit = STAMP(transfer, sequence + 1);
#endif
                assert(payloads[NEXT] == STAMP(transfer, sequence));
                sequence++;
                credit = STAMP(transfer, sequence)
            :: else ->
                if
                :: IS_END(seen_batches) && IS_OF(seen_rows, transfer) ->
                    assert(sequence == batches_meant[transfer] && seen_rows % 8 == sequence);
                    break
                :: else
                fi
            fi;
            d_step { seen_batches = 0; seen_rows = 0 }
        :: is_cancelled[transfer] -> break
        od
    }
}

#if RELAYS > 0
/* It takes slots in any order, as the warps of a GPU do, and knows nothing of transfers. */
active [RELAYS] proctype relay()
{
    byte from, stamp, payload;
    byte stop = _pid - 2;
end:
    do
    :: atomic {
            if
            :: stamps[AT(stop, 0)] != relayed[AT(stop, 0)] -> from = AT(stop, 0)
            :: stamps[AT(stop, 1)] != relayed[AT(stop, 1)] -> from = AT(stop, 1)
            fi;
            stamp = stamps[from]
        }
        payload = payloads[from];
        payloads[from + SLOTS] = payload;
#ifdef RELAY_READS_STAMP_AGAIN
        stamp = stamps[from];
#endif
        relayed[from] = stamp;
        d_step { stamps[from + SLOTS] = stamp; from = 0; stamp = 0; payload = 0 }
    od
}
#endif

active proctype host()
{
    byte transfer;
    for (transfer : 1 .. TRANSFERS - 1) {
        if
        :: is_cancelled[transfer] = true
        :: skip
        fi
    }
}
