//! Aggregate functions, over state that lives beside its key.
//!
//! Most need only a few words. The others also keep cells in the key's map, so that no step costs more for
//! the number of values held. DataFusion's grouped accumulators keep all keys in one vector and give their
//! state only by emptying it, whereas state here must move by key group, spill, and be saved while in use.

mod arguments;
mod cells;
mod channel;
mod exact_sum;
mod form;
mod percentiles;
mod sliding;

use arrow::datatypes::{DataType, Schema};
use smallvec::SmallVec;

pub use self::arguments::Arguments;
pub(crate) use self::arguments::Row;
pub(crate) use self::cells::Cells;
use self::channel::Channel;
pub(crate) use self::form::Form;
use self::form::carry_of;
pub(crate) use self::sliding::Sliding;
use crate::error::Result;
use crate::keys::{ShortKey, fill, fits_word, word_bytes};
use crate::store::KeyState;

/// The first byte of the aggregates' cells in a key's map.
const AGGREGATES: u8 = 200;
/// Where some aggregate is distinct: the word that numbers its sets, or is zero if they are in the map.
const SETS: usize = 0;
const INLINE_WORDS: usize = 12;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Function {
    Count,
    /// Of `Int64`, wrapping; of `Float64`; or of `Decimal128`, NULL on overflow.
    Sum,
    /// How often the `Sum` of the same `Int64` values has wrapped, plus their count over 2^32. The true sum is
    /// that many times 2^64 more. It has no state of its own.
    Carry,
    Min,
    Max,
    /// The first or last value to arrive.
    First,
    Last,
    /// The sum of squared distances from the mean, of `Float64`.
    SquaredDeviations,
    /// Strings in their order of arrival, with this between them.
    Join(String),
    /// The values in their order of arrival, as a list.
    List,
    /// Each value with its count, as a multiset.
    Collect,
    /// A list with the value at each of these shares, which are the bits of doubles. The argument is a double,
    /// or a row of one and how often it counts.
    Percentiles(Vec<u64>),
}

/// Every function passes over NULL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Aggregate {
    pub function: Function,
    /// Only a count may have none.
    pub argument: Option<usize>,
    pub distinct: bool,
    /// A boolean column that says which rows count.
    pub filter: Option<usize>,
}

/// What is done to totals, beyond adding rows to them and merging them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usage {
    Adding,
    /// Rows are taken back. Such totals are never merged.
    Retracting,
    /// The [`Class::Counted`] aggregates of other totals are taken out.
    Sliding,
}

/// Which aggregates a step is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    All,
    /// Those of a fixed size.
    Folded,
    /// Those that hold every value, with how often it came.
    Counted,
}

/// The state of all aggregates over some rows.
#[derive(Clone)]
pub(crate) struct Totals {
    pub words: SmallVec<[u64; INLINE_WORDS]>,
    /// Tells its cells from those of the key's other totals.
    pub scope: u64,
}

/// The start of the cells of the totals with this scope.
#[inline(always)]
fn prefix_of(scope: u64) -> ShortKey {
    ShortKey::new(AGGREGATES).number(scope)
}

impl Totals {
    #[inline(always)]
    pub fn new(words: &[u64], scope: u64) -> Self {
        Self::from_bytes(bytemuck::cast_slice(words), scope)
    }

    #[inline(always)]
    pub fn from_bytes(bytes: &[u8], scope: u64) -> Self {
        let mut totals = Self::zero(bytes.len() / 8, scope);
        fill(bytemuck::cast_slice_mut(&mut totals.words), &[bytes]);
        totals
    }

    #[inline(always)]
    fn zero(words: usize, scope: u64) -> Self {
        let is_inline = words <= INLINE_WORDS;
        Self {
            words: if is_inline { SmallVec::from_buf_and_len([0; _], words) } else { vec![0; words].into() },
            scope,
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    #[inline(always)]
    fn prefix(&self) -> ShortKey {
        prefix_of(self.scope)
    }
}

#[derive(Clone)]
pub(crate) struct Accumulator {
    pub aggregate: Aggregate,
    pub argument_type: DataType,
    /// Its place among the accumulators.
    index: usize,
    pub form: Form,
    /// What it keeps if its form is [`Form::Cells`].
    pub cells: Option<Cells>,
    /// Each value reaches it only once.
    pub is_gated: bool,
    /// Where its words start.
    pub offset: usize,
}

impl Accumulator {
    fn new(aggregate: &Aggregate, input: &Schema, usage: Usage, index: usize, offset: usize) -> Self {
        use Function::{
            Collect, Count, First, Join, Last, List, Max, Min, Percentiles, SquaredDeviations, Sum,
        };
        let argument_type =
            aggregate.argument.map_or(DataType::Null, |index| input.field(index).data_type().clone());
        let is_gated = aggregate.distinct
            && matches!(aggregate.function, Count | Sum | SquaredDeviations | Collect | Percentiles(_));
        let retracts = usage == Usage::Retracting || (is_gated && usage == Usage::Sliding);
        let held = match (&aggregate.function, &argument_type) {
            (Min | Max, _) if retracts => Err(Cells::Sorted),
            (First | Last, _) if retracts => Err(Cells::Sequence),
            (Min | Max | First | Last, other) if !fits_word(other) => Err(Cells::Extreme),
            (Min, _) => Ok(Form::Least),
            (Max, _) => Ok(Form::Greatest),
            (First, _) => Ok(Form::First),
            (Last, _) => Ok(Form::Last),
            (Join(_) | List, _) if aggregate.distinct => Err(Cells::DistinctSequence),
            (Join(_) | List, _) => Err(Cells::Sequence),
            (Collect | Percentiles(_), _) => Err(Cells::Sorted),
            (Sum, DataType::Int64) => Ok(Form::IntegerSum),
            (Sum, DataType::Float64) if retracts => Err(Cells::ExactSum),
            (Sum, DataType::Float64) => Ok(Form::FloatSum),
            (Sum, _) => Ok(Form::DecimalSum),
            (SquaredDeviations, _) if retracts => Err(Cells::ExactMoments),
            (SquaredDeviations, _) => Ok(Form::Moments),
            (Count | Function::Carry, _) => Ok(Form::Count),
        };
        let (form, cells) = (held.unwrap_or(Form::Cells), held.err());
        Self { aggregate: aggregate.clone(), argument_type, index, form, cells, is_gated, offset }
    }

    pub fn is_flat(&self) -> bool {
        self.cells.is_none() && !self.is_gated
    }

    fn words(&self) -> std::ops::Range<usize> {
        self.offset..self.offset + self.form.width()
    }
}

/// The layout of totals, and the operations on them.
#[derive(Clone)]
pub(crate) struct Accumulators {
    pub all: Vec<Accumulator>,
    /// Those that need only their words, and then how the others are fed.
    flat: Vec<(Form, usize)>,
    channels: Vec<Channel>,
    /// For each result, its accumulator, and whether it is the carry of that.
    results: Vec<(usize, bool)>,
    usage: Usage,
    has_sets: bool,
    has_cells: bool,
    pub words: usize,
}

impl Accumulators {
    pub fn new(aggregates: &[Aggregate], input: &Schema, usage: Usage) -> Self {
        let stateful = || aggregates.iter().filter(|aggregate| aggregate.function != Function::Carry);
        let has_sets = stateful().any(|aggregate| Accumulator::new(aggregate, input, usage, 0, 0).is_gated);
        let (mut all, mut words) = (Vec::new(), usize::from(has_sets));
        for (index, aggregate) in stateful().enumerate() {
            words = all.push_mut(Accumulator::new(aggregate, input, usage, index, words)).words().end;
        }
        let mut own = 0..;
        let results = aggregates.iter().filter_map(|aggregate| {
            let sum = Aggregate { function: Function::Sum, ..aggregate.clone() };
            match aggregate.function {
                Function::Carry => Some((stateful().position(|other| *other == sum)?, true)),
                _ => Some((own.next()?, false)),
            }
        });
        let flat = all.iter().filter(|it| it.is_flat()).map(|it| (it.form, it.offset)).collect();
        Self {
            flat,
            channels: Channel::for_all(&all),
            results: results.collect(),
            has_cells: all.iter().any(|it| it.cells.is_some()),
            all,
            usage,
            has_sets,
            words,
        }
    }

    pub fn retracts(&self) -> bool {
        self.usage == Usage::Retracting
    }

    pub fn results(&self) -> usize {
        self.results.len()
    }

    /// Whether totals are no more than their words.
    #[inline]
    pub fn is_flat(&self) -> bool {
        self.channels.is_empty()
    }

    #[inline(always)]
    pub fn empty(&self, scope: u64) -> Totals {
        Totals::zero(self.words, scope)
    }

    /// The totals whose words are the key's from `first` on.
    #[inline(always)]
    pub fn load(&self, state: &KeyState, first: usize) -> Totals {
        Totals::new(&state.words()[first..][..self.words], 0)
    }

    #[inline]
    pub fn store(&self, state: &mut KeyState, first: usize, totals: &Totals) {
        state.words_mut()[first..][..self.words].copy_from_slice(&totals.words);
    }

    /// Has the new totals in the key's words from `first` on keep their distinct values in sets. They must then
    /// be neither merged nor cleared, but emptied by taking rows back or dropped with their namespace.
    #[inline(always)]
    pub fn use_sets(&self, state: &mut KeyState, first: usize) {
        if self.has_sets && state.words()[first + SETS] == 0 {
            state.words_mut()[first + SETS] = state.new_id();
        }
    }

    /// Adds a row to the totals of `scope`, in the key's words from `first` on, or takes it back.
    #[inline(always)]
    pub fn change(
        &self,
        state: &mut KeyState,
        (first, scope): (usize, u64),
        (arguments, row): (&Arguments, usize),
        position: u64,
        adds: bool,
    ) -> Result<()> {
        match adds {
            true => self.add_words(&mut state.words_mut()[first..], arguments, row, position),
            false => self.retract_words(&mut state.words_mut()[first..], arguments, row),
        }
        if self.is_flat() {
            Ok(())
        } else {
            self.change_cells_in(state, (first, scope), (arguments, row), position, if adds { 1 } else { -1 })
        }
    }

    #[inline]
    pub fn add(
        &self,
        state: &mut KeyState,
        totals: &mut Totals,
        row: Row,
        position: u64,
        class: Class,
    ) -> Result<()> {
        match row {
            _ if class == Class::Counted => {}
            Row::In(arguments, row) => self.add_words(&mut totals.words, arguments, row, position),
            Row::Stored(bytes) => self.add_stored_words(&mut totals.words, bytes, position),
        }
        if self.is_flat() { Ok(()) } else { self.change_cells(state, totals, row, position, 1, class) }
    }

    pub fn take_back(
        &self,
        state: &mut KeyState,
        totals: &mut Totals,
        (arguments, row): (&Arguments, usize),
        position: u64,
    ) -> Result<()> {
        self.retract_words(&mut totals.words, arguments, row);
        self.change_cells(state, totals, Row::In(arguments, row), position, -1, Class::All)
    }

    #[inline(always)]
    pub fn merge_words(&self, words: &mut [u64], other: &[u64]) {
        self.flat.iter().for_each(|&(form, offset)| form.combine(&mut words[offset..], &other[offset..]));
    }

    pub fn merge(
        &self,
        state: &mut KeyState,
        totals: &mut Totals,
        other: &Totals,
        class: Class,
    ) -> Result<()> {
        if class != Class::Counted {
            self.merge_words(&mut totals.words, &other.words);
        }
        self.merge_cells(state, totals, other, 1, class)
    }

    /// Makes the folded aggregates as if they had seen no row.
    fn reset_folded(&self, state: &mut KeyState, totals: &mut Totals) -> Result<()> {
        self.flat.iter().for_each(|&(form, offset)| totals.words[offset..][..form.width()].fill(0));
        let mut extremes = self.all.iter().filter(|it| it.cells == Some(Cells::Extreme));
        extremes.try_for_each(|extreme| state.delete(&extreme.prefix(totals.scope)))
    }

    /// Removes the cells of totals that are no longer needed.
    #[inline]
    pub fn discard(&self, state: &mut KeyState, totals: &Totals) -> Result<()> {
        if self.is_flat() { Ok(()) } else { state.remove_all(&totals.prefix()) }
    }

    /// Appends the value of each aggregate, encoded as a key. `write_cells` does so for one that has cells.
    #[inline(always)]
    fn write_each(
        &self,
        words: &[u64],
        out: &mut Vec<u8>,
        mut write_cells: impl FnMut(&Accumulator, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        for &(index, is_carry) in &self.results {
            let accumulator @ &Accumulator { form, offset, .. } = &self.all[index];
            match form {
                Form::Count => out.extend_from_slice(&word_bytes(words[offset].cast_signed())),
                Form::Cells => write_cells(accumulator, out)?,
                _ if is_carry => out.extend(word_bytes(carry_of(&words[offset..]))),
                form => form.write_result(&words[offset..], out),
            }
        }
        Ok(())
    }

    /// The results of totals that have no cells.
    #[inline]
    pub fn write_from_words(&self, words: &[u64], out: &mut Vec<u8>) -> Result<()> {
        self.write_each(words, out, |_, out| {
            out.extend(crate::keys::NULL_KEY);
            Ok(())
        })
    }

    /// The results of the totals in the key's words from `first` on.
    #[inline]
    pub fn write_from_state(&self, state: &mut KeyState, first: usize, out: &mut Vec<u8>) -> Result<()> {
        if !self.has_cells {
            return self.write_from_words(&state.words()[first..], out);
        }
        self.write_each(&self.load(state, first).words, out, |accumulator, out| {
            accumulator.write_cells(state, 0, None, out)
        })
    }

    /// The folded aggregates also take in those of `earlier`.
    #[inline]
    pub fn write_results(
        &self,
        state: &mut KeyState,
        totals: &Totals,
        earlier: Option<&Totals>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let mut words = Totals::new(&totals.words, 0).words;
        if let Some(earlier) = earlier {
            for &(form, offset) in &self.flat {
                words[offset..][..form.width()].copy_from_slice(&earlier.words[offset..][..form.width()]);
            }
            self.merge_words(&mut words, &totals.words);
        }
        self.write_each(&words, out, |accumulator, out| {
            accumulator.write_cells(state, totals.scope, earlier.map(|it| it.scope), out)
        })
    }
}
