//! Lets DataFusion reserve from Calve's memory pool.
//!
//! Scans can wait and writers can flush, but a query that is refused memory may fail. The query may
//! therefore take the whole budget, and its scans and its writer use whatever is left.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use calve_table::Reservation;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

#[derive(Debug)]
pub(super) struct QueryMemory {
    /// Divides the budget among the query's operators.
    operators: FairSpillPool,
    total: Mutex<Reservation>,
}

impl QueryMemory {
    pub fn new(budget: usize, pool: &calve_table::MemoryPool) -> Self {
        Self { operators: FairSpillPool::new(budget), total: Mutex::new(pool.reservation()) }
    }

    fn update_total(&self) {
        let mut total = self.total.lock().unwrap_or_else(PoisonError::into_inner);
        total.resize(self.operators.reserved() as u64);
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.operators, f)
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        self.operators.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.operators.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.operators.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.operators.grow(reservation, additional);
        self.update_total();
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.operators.shrink(reservation, shrink);
        self.update_total();
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.operators.try_grow(reservation, additional).inspect(|()| self.update_total())
    }

    fn reserved(&self) -> usize {
        self.operators.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.operators.memory_limit()
    }
}
