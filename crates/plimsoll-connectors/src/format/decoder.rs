//! Turns framed records into a batch, and names the records that cannot be part of it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BinaryBuilder, BooleanArray, RecordBatch, new_null_array};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use plimsoll_engine::{Result, add_rejects, batch_of};

use super::columns::{Cell, ColumnReader, Faults};
use super::csv::{Grid, is_blank, unpadded};
use super::digits::digit_column;
use super::formulas::unescape_formulas;
use super::json::{Names, Objects, at_path};
use super::{Format, Span, spelling_of};
use crate::options::OptionError;
use crate::table::TableSpec;
use crate::text::{Mark, Spelling, plain_number, without_zero_fraction};

/// What is made of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// A column for each wanted field.
    Typed,
    /// The record's own bytes with its line ending, then two columns for each wanted field: its time in
    /// milliseconds, and any nanoseconds beyond.
    Verbatim,
}

/// How a table's records are to be read, whatever order a file's header puts the fields in.
#[derive(Clone)]
pub struct Reader {
    pub format: Format,
    pub columns: Fields,
    /// Indexes into `columns`. Other fields are not parsed.
    pub wanted: Vec<usize>,
    /// Where the first wanted column holds only a date, the column with the time of day.
    pub clock: Option<usize>,
    pub shape: Shape,
    pub spelling: Spelling,
}

impl Reader {
    pub fn for_table(table: &TableSpec, wanted: &[usize]) -> Result<Self, OptionError> {
        let format = Format::from_options(&table.options)?;
        let spelling = spelling_of(&table.options)?;
        Ok(Self {
            format,
            columns: table.columns.clone(),
            wanted: wanted.to_vec(),
            clock: None,
            shape: Shape::Typed,
            spelling,
        })
    }

    pub fn schema(&self) -> SchemaRef {
        let wanted =
            self.wanted.iter().map(|&index| self.columns[index].as_ref().clone().with_nullable(true));
        let fields: Vec<_> = match self.shape {
            Shape::Typed => wanted.collect(),
            Shape::Verbatim => {
                let times = wanted.flat_map(|time| [time, Field::new("nanoseconds", DataType::UInt32, true)]);
                [Field::new("record", DataType::Binary, true)].into_iter().chain(times).collect()
            }
        };
        Arc::new(Schema::new(fields))
    }

    /// A decoder of records whose fields come in the declared order.
    pub fn decoder(&self) -> Decoder {
        let layout = Layout {
            width: self.columns.len(),
            places: self.wanted.clone(),
            has_header: false,
            is_padded: false,
        };
        Decoder::new(self.clone(), layout)
    }
}

/// How the fields of a CSV file stand.
pub struct Layout {
    /// The number of fields in a record, and the place among them of each wanted column.
    pub width: usize,
    pub places: Vec<usize>,
    pub has_header: bool,
    /// There is a space after each delimiter.
    pub is_padded: bool,
}

pub struct Decoder {
    reader: Reader,
    schema: SchemaRef,
    pub layout: Layout,
}

impl Decoder {
    pub(super) fn new(reader: Reader, layout: Layout) -> Self {
        Self { schema: reader.schema(), reader, layout }
    }

    pub fn format(&self) -> &Format {
        &self.reader.format
    }

    pub(super) fn spelling(&self) -> &Spelling {
        &self.reader.spelling
    }

    pub(super) fn wanted_fields(&self) -> impl Iterator<Item = &Field> + Clone {
        self.reader.wanted.iter().map(|&index| self.reader.columns[index].as_ref())
    }

    /// Where a record is a single field, a blank line is a record with that field empty. Delimiters alone
    /// are a spreadsheet's blank row below a header, and elsewhere a row of NULLs as Flink writes it.
    pub fn drop_blank(&self, bytes: &[u8], records: &mut Vec<Span>) {
        let filler = match &self.reader.format {
            Format::Csv(_) if self.layout.width == 1 => return,
            Format::Csv(csv) if self.layout.has_header => csv.delimiter,
            Format::Csv(csv) if b" \t".contains(&csv.delimiter) => {
                return records.retain(|record| record.end > record.start);
            }
            _ => b' ',
        };
        let is_filled = |record: &Span| {
            bytes.get(record.start as usize).is_some_and(|&first| first > b' ' && first != filler)
        };
        if !records.iter().all(is_filled) {
            records.retain(|record| is_filled(record) || !is_blank(record.of(bytes), filler));
        }
    }

    /// The text of each wanted field, for the records that have the right shape.
    pub(super) fn cells<'a>(
        &self,
        bytes: &'a [u8],
        records: &[Span],
        rejects: &mut Vec<(usize, String)>,
    ) -> Vec<Vec<Cell<'a>>> {
        let mut columns = self.cells_and_clocks(bytes, records, rejects);
        if let Some(clocks) = columns.pop_if(|_| self.reader.clock.is_some()) {
            for (date, clock) in columns[0].iter_mut().zip(clocks) {
                let clock = clock.unwrap_or_default();
                // The `T` keeps a date whose time is missing from being read as midnight.
                let between: &[u8] = if clock.trim_ascii().is_empty() { b"T" } else { b" " };
                *date =
                    date.take().map(|date| [date.trim_ascii(), between, clock.trim_ascii()].concat().into());
            }
        }
        columns
    }

    fn cells_and_clocks<'a>(
        &self,
        bytes: &'a [u8],
        records: &[Span],
        rejects: &mut Vec<(usize, String)>,
    ) -> Vec<Vec<Cell<'a>>> {
        match &self.reader.format {
            Format::Csv(csv) => {
                let grid = Grid::new(bytes, records, csv, self.layout.width, rejects);
                let unpadded = |cell| if self.layout.is_padded { unpadded(cell, csv) } else { cell };
                self.layout
                    .places
                    .iter()
                    .chain(&self.reader.clock)
                    .map(|&place| grid.cells(place).map(unpadded).collect())
                    .collect()
            }
            &Format::Json { fail_on_missing_field, .. } => {
                let Reader { columns, wanted, clock, .. } = &self.reader;
                let declared: Vec<&str> = columns.iter().map(|field| field.name().as_str()).collect();
                let names: Vec<&str> = wanted.iter().chain(clock).map(|&column| declared[column]).collect();
                let mut objects =
                    Objects::new(Names { wanted: &names, declared: &declared }, fail_on_missing_field);
                for (index, record) in records.iter().enumerate() {
                    rejects.extend(objects.push(record.of(bytes)).err().map(|reason| (index, reason)));
                }
                let is_rejected =
                    |index: &usize| rejects.binary_search_by_key(index, |reject| reject.0).is_ok();
                // With no declaration, a name may be a path, or be given for both times.
                for (name, cells) in names.iter().zip(&mut objects.columns) {
                    if self.reader.shape != Shape::Typed && cells.contains(&None) {
                        let good = (0..records.len()).filter(|index| !is_rejected(index));
                        for (cell, index) in cells.iter_mut().zip(good).filter(|(cell, _)| cell.is_none()) {
                            *cell = at_path(records[index].of(bytes), name);
                        }
                    }
                }
                objects.columns
            }
            Format::Lines(lines) => {
                let times = records.iter().enumerate().filter_map(|(index, record)| {
                    let time = lines.time_in(record.of(bytes));
                    rejects.extend(
                        time.is_none()
                            .then(|| (index, "neither this line nor one before it has a time".into())),
                    );
                    time.map(Some)
                });
                vec![times.collect()]
            }
        }
    }

    /// A row for each good record, and the index of each bad one, rising, with the reason.
    pub fn decode(&self, bytes: &Buffer, records: &[Span]) -> Result<(RecordBatch, Vec<(usize, String)>)> {
        let (mut rejects, mut faults, mut columns) = (Vec::new(), Faults::new(), Vec::new());
        let has_decimal_commas = self.reader.spelling.habits.decimal_mark == Some(Mark::Comma);
        match &self.reader.format {
            Format::Csv(csv)
                if !self.layout.is_padded && !has_decimal_commas && self.reader.clock.is_none() =>
            {
                let grid = Grid::new(bytes, records, csv, self.layout.width, &mut rejects);
                for (field, &place) in self.wanted_fields().zip(&self.layout.places) {
                    let may_be_digits = self.reader.spelling.is_standard() && csv.null_literal.is_none();
                    let digits =
                        || digit_column(bytes, grid.spans(place), field.data_type(), self.spelling());
                    if let Some(column) = may_be_digits.then(digits).flatten() {
                        let no_fractions = || new_null_array(&DataType::UInt32, column.len());
                        let fractions = (self.reader.shape == Shape::Verbatim).then(no_fractions);
                        columns.extend([column].into_iter().chain(fractions));
                    } else if grid.is_plain() {
                        self.read(
                            field,
                            grid.texts(place).map(|text| Some(text.into())),
                            &mut columns,
                            &mut faults,
                        );
                    } else {
                        self.read(
                            field,
                            Vec::from_iter(grid.cells(place)).into_iter(),
                            &mut columns,
                            &mut faults,
                        );
                    }
                }
            }
            _ => {
                for (field, mut cells) in self.wanted_fields().zip(self.cells(bytes, records, &mut rejects)) {
                    // `1.234` would be taken as it is.
                    if has_decimal_commas && field.data_type().is_numeric() {
                        for text in cells.iter_mut().flatten() {
                            if let Some(plain) = plain_number(text.trim_ascii(), Some(Mark::Comma)) {
                                *text = without_zero_fraction(plain).into();
                            }
                        }
                    }
                    self.read(field, cells.into_iter(), &mut columns, &mut faults);
                }
            }
        }
        let mut columns = without_faulty(columns, records.len() - rejects.len(), faults, &mut rejects)?;
        if self.reader.shape != Shape::Typed {
            columns.insert(0, Arc::new(whole_lines(bytes, records, &rejects)));
        }
        Ok((batch_of(self.schema.clone(), columns, records.len() - rejects.len())?, rejects))
    }

    fn read<'c>(
        &self,
        field: &Field,
        cells: impl ExactSizeIterator<Item = Cell<'c>>,
        columns: &mut Vec<ArrayRef>,
        faults: &mut Faults,
    ) {
        let mut reader = ColumnReader { name: field.name(), faults, spelling: Some(&self.reader.spelling) };
        match self.reader.shape {
            Shape::Verbatim => columns.extend(reader.exact_times(cells)),
            Shape::Typed => {
                let column = reader.read(field.data_type(), cells);
                note_missing(field, &column, faults);
                let is_escaped = matches!(self.format(), Format::Csv(csv) if csv.escapes_formulas);
                columns.push(if is_escaped { unescape_formulas(column) } else { column });
            }
        }
    }
}

pub(crate) fn note_missing(field: &Field, column: &ArrayRef, faults: &mut Faults) {
    if !field.is_nullable() && column.null_count() > 0 {
        let nulls = (0..column.len()).filter(|&row| column.is_null(row));
        faults.extend(
            nulls.map(|row| (row, format!("column `{}` is declared NOT NULL, and is empty", field.name()))),
        );
    }
}

/// Moves each of the `rows` that has a fault to the rejects.
pub(crate) fn without_faulty(
    columns: Vec<ArrayRef>,
    rows: usize,
    mut faults: Faults,
    rejects: &mut Vec<(usize, String)>,
) -> Result<Vec<ArrayRef>> {
    if faults.is_empty() {
        return Ok(columns);
    }
    faults.sort_by_key(|&(row, _)| row);
    faults.dedup_by_key(|&mut (row, _)| row);
    let mut is_good = vec![true; rows];
    faults.iter().for_each(|&(row, _)| is_good[row] = false);
    let is_good = BooleanArray::from(is_good);
    add_rejects(rejects, faults);
    Ok(columns.iter().map(|column| filter(column, &is_good)).collect::<Result<_, _>>()?)
}

/// The good records with their line endings, in place if nothing lies between them.
fn whole_lines(bytes: &Buffer, records: &[Span], rejects: &[(usize, String)]) -> BinaryArray {
    let line_end = |record: &Span| record.end + 1 + u32::from(bytes[record.end as usize] == b'\r');
    if let (Some(last), []) = (records.last(), rejects)
        && records.array_windows().all(|[record, next]| line_end(record) == next.start)
    {
        let offsets = records.iter().map(|record| record.start as i32).chain([line_end(last) as i32]);
        return BinaryArray::new(OffsetBuffer::new(offsets.collect()), bytes.clone(), None);
    }
    let (mut lines, mut rejects) =
        (BinaryBuilder::with_capacity(records.len(), bytes.len()), rejects.iter().peekable());
    for (index, record) in records.iter().enumerate() {
        if rejects.next_if(|(rejected, _)| *rejected == index).is_none() {
            lines.append_value(Span { end: line_end(record), ..*record }.of(bytes));
        }
    }
    lines.finish()
}
