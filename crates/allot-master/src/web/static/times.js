// The master writes times in UTC, and knows nothing of the reader's time zone.
const twoDigits = (number) => String(number).padStart(2, "0");

export function localiseTimes(page) {
  for (const element of page.querySelectorAll("time[datetime]")) {
    const time = new Date(element.dateTime);
    const day = [time.getFullYear(), time.getMonth() + 1, time.getDate()].map(twoDigits).join("-");
    element.textContent = `${day} ${[time.getHours(), time.getMinutes(), time.getSeconds()].map(twoDigits).join(":")}`;
    element.title = element.dateTime;
  }
}

// With each date that a form sends, it says how many minutes east of UTC the reader is on that day.
export function sendTimeZone() {
  addEventListener("submit", ({ target: form }) => {
    for (const field of form.querySelectorAll("[data-zone-of]")) {
      const day = form.elements[field.dataset.zoneOf].value;
      field.value = day && -new Date(`${day}T12:00`).getTimezoneOffset();
    }
  });
}
