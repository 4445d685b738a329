#include "shadow/bypass.h"

#include "shadow/core/scheduler.h"
#include "shadow/lanes.h"

void machine_report_nests(Machine *machine) {
    machine->code->reports_nests = true;
}

uint64_t machine_address(const Machine *machine) {
    return machine->cpu.rip;
}

void machine_mute_nest(Machine *machine) {
    lead_thread(machine)->block->is_muted = true;
}

NestPlace machine_nest_place(const Machine *machine, uint64_t address) {
    return nests_place(&machine->code->nests, address);
}

void machine_set_alarm(Machine *machine, uint64_t turns, uint64_t exit) {
    machine->scheduler->turns_to_alarm = turns;
    machine->scheduler->alarm_address = exit;
    if (exit)
        GUARDED(machine, translate_block(machine, exit)->is_watched = true);
}

void machine_get_registers(Machine *machine, TaggedRegisters *registers) {
    const Cpu *cpu = &machine->cpu;
    *registers = (TaggedRegisters){.dynamic_flags = dynamic_flags(cpu)};
    cpu_export(cpu, &registers->bits);
    memcpy(registers->general, cpu->general_tags, sizeof registers->general);
    for (int row = 0; row < LANE_REGISTERS; row++) {
        for (int lane = 0; lane < lanes_in_row(cpu->is_extended, row); lane++) {
            Word word = cpu_lane(cpu, row, lane);
            if (row < VECTOR_REGISTERS || cpu->masks[row - VECTOR_REGISTERS].dynamic)
                registers->vector[row][lane] = word_settle(&machine->formula, &word);
        }
    }
    for (int i = 0; cpu->is_extended && i < MASK_COUNT; i++)
        registers->is_incomplete |= cpu->masks[i].dynamic >> REGISTER_LANES != 0;
}

size_t machine_read_bytes(Machine *machine, uint64_t address, void *bytes, size_t size) {
    volatile size_t done = 0;
    GUARDED(machine, done = memory_read_code(&machine->memory, address, bytes, size));
    return done;
}

Word machine_peek(Machine *machine, uint64_t address) {
    volatile Word word = {0};
    GUARDED(machine, word = memory_load_word(&machine->memory, address, 0));
    return word;
}

bool machine_get_page(Machine *machine, uint64_t address, Tag *first, Tag tags[PAGE_WORDS]) {
    volatile bool is_mapped = false;
    GUARDED(machine, is_mapped = memory_get_tags(&machine->memory, address, first, tags));
    return is_mapped;
}

bool machine_has_written(const Machine *machine, uint64_t address) {
    const Page *page = memory_known_page(&machine->memory, address);
    return page && page->is_dirty;
}

bool machine_skip_to(Machine *machine, uint64_t exit, size_t times, Registers *bits, Error *error) {
    TargetThread *thread = lead_thread(machine)->id;
    bool has_arrived = times == 0;
    machine->scheduler->turns_to_alarm = machine->scheduler->alarm_address = 0;
    cpu_export(&machine->cpu, bits);
    memory_flush(&machine->memory);
    if (!has_arrived && (!target_set_registers(thread, bits, error) ||
                         !target_run_alone_to(thread, exit, times, error) ||
                         !target_get_registers(thread, bits, error)))
        return false;
    memory_distrust(&machine->memory);
    process_import(machine, &machine->cpu, bits);
    if (!has_arrived)
        GUARDED(machine, machine_arrive(machine));
    else if (machine->scheduler->has_entered_nest)
        machine->requests |= HAPPENED_NEST;
    return machine_has_room(machine, error);
}

void machine_put_page(Machine *machine, uint64_t address, Tag *tags) {
    if (!memory_put_tags(&machine->memory, address, tags))
        machine->formula.exhausted = true;
}

void machine_put_registers(Machine *machine, const TaggedRegisters *registers, Tag taint) {
    Cpu *cpu = &machine->cpu;
    memcpy(cpu->general_tags, registers->general, sizeof registers->general);
    set_flags_origin(cpu, registers->dynamic_flags ? FLAGS_OPAQUE : FLAGS_CONCRETE, taint,
                     TAG_ZERO);
    for (int row = 0; row < LANE_REGISTERS; row++) {
        for (int lane = 0; lane < REGISTER_LANES; lane++) {
            Tag tag = registers->vector[row][lane];
            if (lane >= lanes_in_row(cpu->is_extended, row)) {
                if (!tag_is_dynamic(tag))
                    continue;
                machine_extend(machine);
            }
            Word word = word_concrete(cpu_lane(cpu, row, lane).bits);
            // A function that we did not follow may have left other bits in place of a constant.
            if (tag_is_dynamic(tag) || formula_bits(&machine->formula, tag) == word.bits)
                word.tag = tag;
            cpu_set_lane(cpu, row, lane, word);
        }
    }
}

void machine_count_moves(Machine *machine, uint64_t count, uint64_t lowest_address) {
    machine->memory.dynamic_stores += count;
    machine->memory.work_at_store = machine->formula.dynamic_work;
    memory_note_place(&machine->memory, lowest_address);
}
