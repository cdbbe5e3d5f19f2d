// Shapes on the row whose middle is at `y`, placed by axis values and coloured by the page's CSS.

const AXIS_HEIGHT = 28;
const BAR_HEIGHT = 18;
const MIN_BAR_WIDTH = 3;

class Pen {
  #style = getComputedStyle(document.documentElement);
  #colours = {};

  constructor(context, width, x) {
    Object.assign(this, { context, width, x });
  }

  #use(tone) {
    this.#colours[tone] ??= this.#style.getPropertyValue(`--${tone}`);
    this.context.fillStyle = this.context.strokeStyle = this.#colours[tone];
    this.context.beginPath();
  }

  #extent(start, end) {
    const left = Math.round(clamp(this.x(start), -20, this.width + 20));
    const right = Math.round(clamp(this.x(end), -20, this.width + 20));
    return [left, Math.max(right - left - 1, MIN_BAR_WIDTH)];
  }

  tick(value, text, bottom) {
    const x = Math.round(this.x(value));
    this.#use("line");
    this.context.fillRect(x, AXIS_HEIGHT - 5, 1, bottom - AXIS_HEIGHT + 5);
    this.#use("muted");
    const half = this.context.measureText(text).width / 2;
    this.context.fillText(text, clamp(x - half, 2, this.width - 2 * half - 2), AXIS_HEIGHT / 2 - 1);
  }

  bar(start, end, tone, height, text) {
    const [left, width] = this.#extent(start, end);
    this.#use(tone);
    this.context.roundRect(left, this.y - height / 2, width, height, width > 6 ? 3 : 0);
    this.context.fill();
    if (text && width > text.length * 7 + 8) {
      this.#use("panel");
      this.context.fillText(text, Math.max(left, 0) + 5, this.y + 1);
    }
  }

  outline(start, end) {
    const [left, width] = this.#extent(start, end);
    this.#use("text");
    this.context.lineWidth = 2;
    this.context.roundRect(left - 2, this.y - BAR_HEIGHT / 2 - 2, width + 4, BAR_HEIGHT + 4, 4);
    this.context.stroke();
  }

  marker(value, kind) {
    const x = this.x(value) + 16;
    this.#use(kind);
    this.context.arc(x, this.y, 9, 0, 2 * Math.PI);
    this.context.fill();
    this.#use("panel");
    const strokes = {
      paused: [[-4, -4, 3, 8], [1, -4, 3, 8]],
      failed: [[-1, -5, 2, 6], [-1, 3, 2, 2]],
      running: [[-5, -1, 2, 2], [-1, -1, 2, 2], [3, -1, 2, 2]],
      limit: [[-5, -1.5, 10, 3]],
    };
    for (const [dx, dy, width, height] of strokes[kind]) this.context.fillRect(x + dx, this.y + dy, width, height);
  }
}
