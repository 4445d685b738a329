#include "replay/handover.h"

#include "expr/algebra.h"
#include "shadow/checkpoint.h"

// The trace cannot tell: bytes of two tags may make a third. But that one's scrambled key is not
// made of the bytes of theirs.
bool handover_check_moves(const Handover *handover) {
    Pass pass = {.keying.kind = KEY_SCRAMBLED};
    if (!replay_passes(handover->replay, &(Words){0}, &pass, 1))
        return false;
    uint32_t differences = 0;
    FOR_EACH (const FootprintPage *, page, &handover->trace->footprint->pages) {
        const Tag *tags = page->after;
        const uint32_t *keys = window_words(pass.window, page->address);
        for (size_t k = 0; tags && k < PAGE_WORDS; k++)
            differences |= tags[k] == TAG_UNNAMED ? 0 : keys[k] ^ scrambled_key(tags[k]);
    }
    return differences == 0;
}

// An opaque tag for scratch space. It rests on an operand of the sample, and not on its sums, which
// would then count as sums that no layer explains.
static Tag scratch_of(const Handover *handover, Tag cause) {
    Formula *formula = machine_formula(handover->machine);
    while (tag_is_node(cause)) {
        Tag operands[3];
        int count = formula_operands(formula, cause, operands);
        while (count > 1 && !tag_is_dynamic(operands[count - 1]))
            count--;
        cause = operands[count - 1];
    }
    return algebra_opaque(
        formula, cause, TAG_ZERO,
        formula_add_site(formula, handover->address, "what a loop has left in its scratch space"));
}

Tag handover_hide_scratch(const Handover *handover, Tag cause) {
    Tag scratch_tag = scratch_of(handover, cause);
    FOR_EACH (const FootprintPage *, page, &handover->trace->footprint->pages) {
        Tag *tags = page->after;
        for (Tag k = 0; tags && page->before && k < PAGE_WORDS; k++)
            tags[k] = tags[k] > TAG_UNNAMED && tags[k] != page->before[k] ? scratch_tag : tags[k];
        for (Tag k = 0; tags && !page->before && k < PAGE_WORDS; k++)
            tags[k] = tags[k] > TAG_UNNAMED && tags[k] != page->first + k ? scratch_tag : tags[k];
    }
    return scratch_tag;
}

// A register may hold a marker, or the bytes of two tags.
static bool is_real_tag(const Handover *handover, Tag tag) {
    const Formula *formula = machine_formula(handover->machine);
    const Tensors *tensors = handover->tensors;
    if (tag_is_node(tag))
        return tag - FIRST_NODE < formula->nodes.count;
    if (tag_is_dynamic(tag))
        return (tag - FIRST_ELEMENT) / TAG_BLOCK < tensors->by_block.count &&
               tag - tensor_of(tensors, tag)->first < tensor_of(tensors, tag)->size;
    return is_real_constant(formula, tag);
}

static void count_moves(const Handover *handover) {
    FOR_EACH (const FootprintPage *, page, &handover->trace->footprint->pages) {
        for (size_t k = 0; page->after && k < PAGE_WORDS; k++) {
            if (tag_is_dynamic(page->after[k]) && page->after[k] != page_tag_before(page, k)) {
                machine_count_moves(handover->machine, PAGE_WORDS - k, page->address + 4 * k);
                break;
            }
        }
    }
}

bool handover_list_moves(const Handover *handover, MemoryRanges *moved) {
    FOR_EACH (const FootprintPage *, page, &handover->trace->footprint->pages) {
        for (size_t begin = 0, end; page->after && begin < PAGE_WORDS; begin = end + 1) {
            for (end = begin; end < PAGE_WORDS && tag_is_element(page->after[end]) &&
                              page->after[end] != page_tag_before(page, end);)
                end++;
            MemoryRange run = {page->address + 4 * begin, 4 * (end - begin)};
            MemoryRange *last = list_last_or_null(moved);
            if (last && last->address + last->size == run.address)
                last->size += run.size;
            else if (run.size > 0 && !list_push(moved, run))
                return false;
        }
    }
    return true;
}

static void put_registers(const Handover *handover, TaggedRegisters registers, Tag stand_in) {
    for (int i = 0; i < GENERAL_COUNT; i++)
        for (int k = 0; k < 2; k++)
            if (!is_real_tag(handover, registers.general[i][k]))
                registers.general[i][k] = stand_in;
    for (int i = 0; i < LANE_REGISTERS; i++)
        for (int lane = 0; lane < REGISTER_LANES; lane++)
            if (!is_real_tag(handover, registers.vector[i][lane]))
                registers.vector[i][lane] = stand_in;
    machine_put_registers(handover->machine, &registers, stand_in);
}

static bool run_to(const Handover *handover, const Waypoint *point, size_t times, bool *has_agreed,
                   Error *error) {
    FOR_EACH (FootprintPage *, page, &handover->trace->footprint->pages) {
        if (machine_has_written(handover->machine, page->address) && !footprint_will_change(page))
            return error_no_memory(error);
        if (page->after)
            machine_will_change(handover->machine, page->address);
    }
    Registers bits;
    if (!machine_skip_to(handover->machine, point->address, times, &bits, error))
        return false;
    *has_agreed = true;
    for (int i = 0; i < GENERAL_COUNT; i++)
        *has_agreed &=
            !(point->known >> i & 1) || bits.general[i] == point->registers.bits.general[i];
    return true;
}

bool handover_skip_ahead(const Handover *handover, const Waypoint *point, const Words *words,
                         const bool *hold_plain_sums, Tag sum, Error *error) {
    Tag scratch_tag = scratch_of(handover, sum);
    bool has_agreed;
    if (!run_to(handover, point, machine_address(handover->machine) != point->address, &has_agreed,
                error))
        return false;
    put_registers(handover, point->registers, scratch_tag);
    const MemoryRange *range = words->ranges.items;
    size_t word = 0;
    FOR_EACH (const FootprintPage *, page, &handover->trace->footprint->pages) {
        Tag *tags = page->after ? malloc(PAGE_BYTES) : NULL;
        if (page->after && !tags)
            return error_no_memory(error);
        for (size_t k = 0; tags && k < PAGE_WORDS; k++) {
            uint64_t address = page->address + 4 * k;
            range += range != list_last(&words->ranges) && address >= range->address + range->size;
            if (address - range->address < range->size)
                tags[k] = hold_plain_sums[word++] ? sum : scratch_tag;
            else
                tags[k] = is_real_tag(handover, page->after[k]) ? page->after[k] : scratch_tag;
        }
        if (tags)
            machine_put_page(handover->machine, page->address, tags);
    }
    return true;
}

bool handover_finish(const Handover *handover, Tag scratch_tag, bool *has_agreed, Error *error) {
    count_moves(handover);
    if (!run_to(handover, &handover->trace->exit,
                handover->trace->tile_count - handover->tiles_done, has_agreed, error))
        return false;
    put_registers(handover, handover->trace->exit.registers, scratch_tag);
    FOR_EACH (FootprintPage *, page, &handover->trace->footprint->pages) {
        if (page->after)
            machine_put_page(handover->machine, page->address, page->after);
        page->after = NULL;
    }
    return true;
}
