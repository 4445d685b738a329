#include "classify/groups.h"

// A wrapper checks at least the number, the rank and the type of its arguments. A member lies at
// most so many calls below its leader.
enum { WRAPPER_BRANCHES = 3, MAX_DEPTH = 4 };

typedef struct {
    size_t user, user_count; // up to 2
    bool is_called, is_passed;
    size_t own_callees; // functions that it alone uses, by calling them
} Usage;

static void count_users(const Functions *functions, Usage *usages) {
    FOR_EACH (const Reference *, reference, &functions->references) {
        Usage *usage = &usages[reference->to];
        if (usage->user_count == 0 || usage->user != reference->from)
            usage->user_count++;
        usage->user = reference->from;
        usage->is_called |= reference->kind == REFERENCE_CALL;
        usage->is_passed |= reference->kind == REFERENCE_FIRST_ARGUMENT;
    }
    for (size_t i = 0; i < functions->list.count; i++)
        if (usages[i].user_count == 1 && usages[i].is_called)
            usages[usages[i].user].own_callees++;
}

// The entry point passes `main` on just as a kernel passes a closure.
static Role role_of(const Functions *functions, const Usage *usages, size_t index, uint64_t entry) {
    const Usage *usage = &usages[index];
    const Function *user = &functions->list.items[usage->user];
    if (usage->user_count != 1)
        return ROLE_LEADER;
    if (!usage->is_called)
        return usage->is_passed && user->begin != entry ? ROLE_CLOSURE : ROLE_LEADER;
    bool is_wrapped = !user->has_arithmetic && user->branches >= WRAPPER_BRANCHES &&
                      (usages[usage->user].own_callees == 1 || usage->user + 1 == index);
    return is_wrapped ? ROLE_BODY : ROLE_LEADER;
}

Member *groups_find(const Layout *layout, const Functions *functions) {
    size_t count = functions->list.count;
    AUTO_FREE Usage *usages = array_new(Usage, count);
    Member *members = usages ? array_new(Member, count) : NULL;
    if (!members)
        return NULL;
    GElf_Ehdr header = {0};
    gelf_getehdr(layout->image->elf, &header);
    count_users(functions, usages);
    for (size_t i = 0; i < count; i++)
        members[i] = (Member){role_of(functions, usages, i, header.e_entry), i, NO_MEMBER};
    // Of a chain of wrappers, the innermost is the kernel's.
    for (size_t i = 0; i < count; i++)
        if (members[i].role == ROLE_BODY && members[usages[i].user].role == ROLE_BODY)
            members[usages[i].user].role = ROLE_LEADER;
    for (size_t i = count; i-- > 0;) {
        size_t leader = i;
        for (int depth = 0; depth < MAX_DEPTH && members[leader].role != ROLE_LEADER; depth++)
            leader = usages[leader].user;
        if (members[leader].role != ROLE_LEADER) {
            members[i].role = ROLE_LEADER;
        } else if (leader != i) {
            members[i].leader = leader;
            members[i].next = members[leader].next;
            members[leader].next = (ptrdiff_t)i;
        }
    }
    return members;
}
