#include "worker/timer_heap.h"

#include "worker/channel.h"

static bool comes_before(const struct timer *a, const struct timer *b)
{
    return a->due_us != b->due_us ? a->due_us < b->due_us : a->sequence < b->sequence;
}

void timer_heap_push(struct buf *heap, struct timer timer)
{
    size_t at = buf_count(heap, struct timer);
    buf_add(heap, &timer, sizeof(timer));
    require_memory(!heap->failed);
    struct timer *timers = buf_items(heap, struct timer);
    for (; at && comes_before(&timer, &timers[(at - 1) / 2]); at = (at - 1) / 2)
        timers[at] = timers[(at - 1) / 2];
    timers[at] = timer;
}

struct timer timer_heap_pop(struct buf *heap)
{
    struct timer *timers = buf_items(heap, struct timer);
    size_t count = buf_count(heap, struct timer) - 1, at = 0;
    struct timer first = timers[0], last = timers[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        if (child + 1 < count && comes_before(&timers[child + 1], &timers[child]))
            child++;
        if (!comes_before(&timers[child], &last))
            break;
        timers[at] = timers[child];
    }
    timers[at] = last;
    buf_truncate(heap, count * sizeof(struct timer));
    return first;
}
